"""Asks the allocator what a check may take, and leaves it as the job needs it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from gradsan import _memory
from gradsan._memory import Room, Usage
from gradsan._shield import collect_garbage

Result = TypeVar("Result")

# Each further try has a third of the last one's memory.
_TRIES = 5
_SHRINKAGE = 3

# For each GPU: a peak that a check set, and the job's own before it.
_raised_peaks: dict[int, tuple[int, int]] = {}
# What checks have made the allocator reserve since it last released anything.
_grown: dict[int, int] = {}


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def _usage(device: torch.device) -> Usage:
    stats = torch.cuda.memory_stats_as_nested_dict(device)
    reserved, active = stats["reserved_bytes"]["all"], stats["active_bytes"]["all"]
    unreserved, total = torch.cuda.mem_get_info(device)
    peak = stats["allocated_bytes"]["all"]["peak"]
    raised, own = _raised_peaks.get(device.index, (-1, 0))
    return Usage(
        cap=int(torch.cuda.get_per_process_memory_fraction(device) * total),
        unreserved=unreserved,
        reserved=reserved["current"],
        allocated=active["current"],
        fragments=stats["inactive_split_bytes"]["all"]["current"],
        peak=own if peak == raised else peak,
    )


def _free_in_private_pools(device: torch.device) -> int:
    return sum(
        segment["total_size"] - segment["active_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device.index and any(segment["segment_pool_id"])
    )


def room_on(device: torch.device) -> Room:
    if device.type != "cuda":
        return _memory.room_of(None)
    usage = _usage(device)
    room = _memory.room_of(usage)
    # Listing the segments is slow, and matters only if the budget counts on cached ones.
    usage.out_of_reach = usage.reserved - usage.allocated
    if _memory.room_of(usage).budget < room.budget:
        usage.out_of_reach = _free_in_private_pools(device)
    return _memory.room_of(usage)


def within_room(device: torch.device, work: Callable[[Room], Result]) -> Result:
    """Does the work with the room that there is, and again with less if that proves too much."""
    room = room_on(device)
    for _ in range(_TRIES - 1):
        try:
            return work(room)
        except torch.OutOfMemoryError:
            room = Room(room.budget // _SHRINKAGE, room.budget // _SHRINKAGE * 2)
        collect_garbage()
    return work(room)


@contextlib.contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Around a check. What it took from the device and the host is the job's again afterwards."""
    before = _usage(device) if device.type == "cuda" else None
    shown = torch.cuda.max_memory_allocated(device) if before else 0
    try:
        yield
    finally:
        collect_garbage()
        wait_for(device)
        _memory.trim_store()
        if before is not None:
            after = _usage(device)
            if after.peak > shown:
                _raised_peaks[device.index] = (after.peak, before.peak)
            grown = _grown.get(device.index, 0) + max(after.reserved - before.reserved, 0)
            if _memory.should_release(after, grown):
                torch.cuda.empty_cache()
                grown = 0
            _grown[device.index] = grown
