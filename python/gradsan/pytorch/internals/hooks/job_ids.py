"""How a rank joins its process group's store: it learns the job's id, and notes the time.

Each rank offers a random id, and the store keeps the first. So nobody waits, and there is no
collective. The clock is a counter in the store. Nothing here imports PyTorch.
"""

import functools
import os
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gradsan.base.imports import when_imported
from gradsan.base.shield import contained
from gradsan.core.native import Entry

_GROUPS = "torch.distributed.distributed_c10d"
_ID_BYTES = 8
_joined: "weakref.WeakKeyDictionary[Any, tuple[str | None, int]]" = weakref.WeakKeyDictionary()


def id_in(store: Any) -> str:
    return str(store.compare_set("gradsan/job", "", os.urandom(_ID_BYTES).hex()).decode())


def time_in(store: Any) -> int:
    """Later than any that a rank has been given before."""
    return int(store.add("gradsan/clock", 1))


def _join(groups: Any) -> tuple[str | None, int]:
    def join() -> tuple[str | None, int]:
        store = groups._get_default_store()
        return id_in(store), time_in(store)

    if (group := groups.GroupMember.WORLD) not in _joined:
        # The backends `mpi` and `fake` have no real store.
        _joined[group] = contained(join, lambda error: None) or (None, sys.maxsize)
    return _joined[group]


def time_of_joining() -> int:
    return _join(sys.modules[_GROUPS])[1]


def membership() -> Entry:
    """The `rank`, `world_size` and `job` in a process group of several; else nothing."""
    groups: Any = sys.modules.get(_GROUPS)
    if not hasattr(groups, "get_world_size") or not groups.is_initialized():
        return {}
    group = groups.GroupMember.WORLD
    if group.size() <= 1:
        return {}
    return {"rank": group.rank(), "world_size": group.size(), "job": _join(groups)[0]}


def on_joining(hear: Callable[[], None]) -> None:
    """Calls back as each default group is made. Later on, rank 0 may have left with the store."""

    def wrap(groups: ModuleType) -> None:
        update = groups._update_default_pg

        @functools.wraps(update)
        def update_and_tell(*args: Any, **kwargs: Any) -> None:
            update(*args, **kwargs)
            contained(hear, lambda error: None)

        vars(groups)["_update_default_pg"] = update_and_tell

    when_imported(_GROUPS, lambda groups: contained(lambda: wrap(groups), lambda error: None))
