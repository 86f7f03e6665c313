"""The id that the ranks of a process group agree on through their store.

Each offers a random one, and the store keeps the first. So nobody waits, and there is no
collective. Nothing here imports PyTorch.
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
_ids: "weakref.WeakKeyDictionary[Any, str | None]" = weakref.WeakKeyDictionary()


def id_in(store: Any) -> str:
    return str(store.compare_set("gradsan/job", "", os.urandom(_ID_BYTES).hex()).decode())


def membership() -> Entry:
    """The `rank`, `world_size` and `job` in a process group of several; else nothing."""
    groups: Any = sys.modules.get(_GROUPS)
    if not hasattr(groups, "get_world_size") or not groups.is_initialized():
        return {}
    group = groups.GroupMember.WORLD
    if group.size() <= 1:
        return {}
    if group not in _ids:
        # The backends `mpi` and `fake` have no real store.
        _ids[group] = contained(lambda: id_in(groups._get_default_store()), lambda error: None)
    return {"rank": group.rank(), "world_size": group.size(), "job": _ids[group]}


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
