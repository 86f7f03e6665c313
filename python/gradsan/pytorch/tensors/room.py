"""Asks the allocator what a check may take, and leaves it as the job needs it."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from gradsan.base.shield import collect_garbage
from gradsan.core import memory
from gradsan.core.memory import Room, Usage

Result = TypeVar("Result")

# The shares of the first try's memory that the further ones have.
_SHARES = (0.7, 0.3, 0.1, 0.03, 0.01)
_REMEMBERED = 8  # times, after which a try that was in vain is made again

# For each GPU: the allocator's peak after the latest check, or None during one; and the job's own.
_raised_peaks: dict[int, tuple[int | None, int]] = {}
# What checks have made the allocator reserve, and were allowed to leave with it.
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
        peak=own if raised in (peak, None) else peak,
    )


def _segments(device: torch.device) -> list[Any]:
    listed = torch.cuda.memory_snapshot() if torch.cuda.get_allocator_backend() == "native" else ()
    return [segment for segment in listed if segment["device"] == device.index]


def _free_in_private_pools(device: torch.device) -> int:
    private = (segment for segment in _segments(device) if any(segment["segment_pool_id"]))
    return sum(segment["total_size"] - segment["active_size"] for segment in private)


def _idle_segments(device: torch.device) -> collections.Counter[tuple[int, int]]:
    """How many cached segments there are of each size and stream."""
    return collections.Counter(
        (segment["total_size"], segment["stream"])
        for segment in _segments(device)
        if segment["segment_type"] == "large" and not segment["is_expandable"]
        if not (segment["active_size"] or any(segment["segment_pool_id"]))
    )


def _statistic(device: torch.device, name: str, figure: str) -> int:
    """Far quicker than `memory_reserved` and its kin, which flatten all the others too."""
    return int(torch.cuda.memory_stats_as_nested_dict(device)[name]["all"][figure])


def _cache_again(
    device: torch.device, idle: collections.Counter[tuple[int, int]], cap: int
) -> None:
    """Leaves the allocator with just these idle segments. With other sizes, the job's tensors would
    fall into other places, and a job that only just fits could run out of memory."""
    torch.cuda.empty_cache()
    # From the smallest up, so that no request fits into a segment that was made before it.
    for (size, stream), count in sorted(idle.items()):
        wanted = min(_statistic(device, "reserved_bytes", "current") + size * count, cap)
        with contextlib.ExitStack() as held, contextlib.suppress(torch.OutOfMemoryError):
            while _statistic(device, "reserved_bytes", "current") + size <= wanted:
                address = torch.cuda.caching_allocator_alloc(size, device, stream)
                held.callback(torch.cuda.caching_allocator_delete, address)


def start_cublas(device: torch.device) -> None:
    """Before `borrowing`, in a thread in which the job is about to multiply matrices. The workspace
    stays, and would tie up a segment that a check had made the allocator reserve."""
    if device.type == "cuda":
        torch.cuda.current_blas_handle()


def room_on(device: torch.device) -> Room:
    if device.type != "cuda":
        return memory.room_of(None)
    usage = _usage(device)
    room = memory.room_of(usage)
    # Listing the segments is slow, and matters only if the budget counts on cached ones.
    usage.out_of_reach = usage.reserved - usage.allocated
    if memory.room_of(usage).budget < room.budget:
        usage.out_of_reach = _free_in_private_pools(device)
    return memory.room_of(usage)


def within_room(
    device: torch.device, work: Callable[[Room], Result], failures: dict[int, float] | None = None
) -> Result:
    """Does the work with the room that there is, and again with less if that proves too much.

    For work that recurs, `failures` remembers for a while how many tries were in vain with
    each budget.
    """
    first, failures = room_on(device), {} if failures is None else failures
    less = [Room(int(one * first.budget), int(min(2 * one, 0.8) * first.budget)) for one in _SHARES]
    vain = failures[first.budget] = max(failures.get(first.budget, 0) - 1 / _REMEMBERED, 0)
    for tried, room in [*enumerate([first, *less[:-1]], 1)][math.ceil(vain) :]:
        try:
            return work(room)
        except torch.OutOfMemoryError:
            failures[first.budget] = tried
        collect_garbage()
    return work(less[-1])


@contextlib.contextmanager
def _allocator_restored(device: torch.device) -> Iterator[None]:
    before = _usage(device)
    # Our peak hides the job's growth, as when its optimizer makes its state, except at such times.
    own = max(before.peak, before.allocated)
    _raised_peaks[device.index] = (None, own)
    idle, freed = _idle_segments(device), _statistic(device, "segment", "freed")
    try:
        yield
    finally:
        after = _usage(device)
        grown = _grown.get(device.index, 0) + max(after.reserved - before.reserved, 0)
        if _statistic(device, "segment", "freed") != freed or memory.should_release(after, grown):
            _cache_again(device, idle, before.cap)
        else:
            _grown[device.index] = grown
        _raised_peaks[device.index] = (_statistic(device, "allocated_bytes", "peak"), own)


@contextlib.contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Around a check. What it took from the device and the host is the job's again afterwards."""
    with _allocator_restored(device) if device.type == "cuda" else contextlib.nullcontext():
        try:
            yield
        finally:
            collect_garbage()
            wait_for(device)
            memory.trim_store()
