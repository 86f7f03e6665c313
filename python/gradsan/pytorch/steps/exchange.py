"""Leaves records for other ranks in their store, and reads theirs, without waiting for anyone.

The store can outlive a restart, and nothing that the ranks are told names the attempt: each machine
counts its own restarts. So a counter in the store serves as a clock. A rank files its records under
the time at which it joined, and notes the time of each sign of life. All ranks of an attempt have
ended before any of the next starts, so a rank that was alive after this one joined is of its
attempt.
"""

import contextlib
import json
import weakref
from typing import Any

import torch.distributed as dist

from gradsan.core.native import Entry, encode_json
from gradsan.pytorch.internals.hooks.groups import has_peers
from gradsan.pytorch.internals.hooks.replicas import shared_store

_joined: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # by default group


def _time_of_joining() -> int:
    if dist.group.WORLD not in _joined:
        _joined[dist.group.WORLD] = shared_store().add("clock", 1)
    return _joined[dist.group.WORLD]


def join_early() -> None:
    """The sooner this rank joins, the sooner it can trust another's records."""
    with contextlib.suppress(RuntimeError):  # A fake process group has no working store.
        if has_peers():
            _time_of_joining()


def show_life() -> None:
    joined, store = _time_of_joining(), shared_store()
    store.set(f"alive/{dist.get_rank()}", f"{joined} {store.add('clock', 1)}")


def publish(key: str, record: Entry) -> None:
    shared_store().set(f"{_time_of_joining()}/{key}", encode_json(record))
    show_life()


def read(key: str, peer: int) -> tuple[Entry | None, bool]:
    """That rank's record if it is there, and whether it is sure to be of this attempt."""
    store = shared_store()
    if not store.check([f"alive/{peer}"]):
        return None, False
    joined, alive = map(int, store.get(f"alive/{peer}").split())
    record = json.loads(store.get(f"{joined}/{key}")) if store.check([f"{joined}/{key}"]) else None
    return record, alive > _time_of_joining()
