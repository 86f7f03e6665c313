"""The process groups of a job, and the objects that stand for one."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist

# By name, since the job may not have imported their modules.
_HANDLES = {"ProcessGroup", "Backend", "Store", "Work", "_SymmetricMemory", "DeviceMesh"}
_HANDLES |= {"DTensor", "ShardedTensor", "AsyncCollectiveTensor"}
_HOMES = ("torch.distributed.", "torch._C._distributed_c10d")


def is_distributed() -> bool:
    """Also in a group of one rank."""
    return dist.is_available() and dist.is_initialized()


def has_peers() -> bool:
    return is_distributed() and dist.get_world_size() > 1


def place_in_group() -> tuple[int, int] | None:
    """The rank and the number of ranks, in a process group of several."""
    return (dist.get_rank(), dist.get_world_size()) if has_peers() else None


def is_group(item: Any) -> bool:
    """Or another handle through which ranks reach each other, such as a mesh."""
    if type(item) is torch.ScriptObject:
        return ".c10d." in item._type().qualified_name()  # type: ignore[attr-defined]
    return any(
        kind.__name__ in _HANDLES
        and kind.__module__.startswith(_HOMES)
        and kind.__base__ is not str
        for kind in type(item).__mro__
    )


def group_names() -> set[str]:
    return set(dist.distributed_c10d._world.pg_names.values()) if is_distributed() else set()


def collectives_issued() -> int:
    """By any thread, in the groups whose backend counts them."""
    total = 0
    groups: list[Any] = [*dist.distributed_c10d._world.pg_names]
    for group in groups:
        with contextlib.suppress(RuntimeError, AttributeError):
            total += group._get_sequence_number_for_group()
    return total
