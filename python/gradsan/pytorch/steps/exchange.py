"""Leaves records for other ranks in their store, and reads theirs, without waiting for anyone.

The store can outlive a restart, and nothing that the ranks are told names the attempt: each machine
counts its own restarts. So a counter in the store serves as a clock. A rank files its records under
the time at which it joined, and notes the time of each sign of life. All ranks of an attempt have
ended before any of the next starts, so a rank that was alive after this one joined is of its
attempt. That is why a rank joins as early as it can: before the collective that makes a DDP.
"""

import json

import torch.distributed as dist

from gradsan.core.native import Entry, encode_json
from gradsan.pytorch.internals.hooks.job_ids import time_in, time_of_joining
from gradsan.pytorch.internals.hooks.replicas import default_store


def show_life() -> None:
    joined, store = time_of_joining(), default_store()
    store.set(f"gradsan/alive/{dist.get_rank()}", f"{joined} {time_in(store)}")


def publish(key: str, record: Entry) -> None:
    default_store().set(f"gradsan/{time_of_joining()}/{key}", encode_json(record))
    show_life()


def read(key: str, peer: int) -> tuple[Entry | None, bool]:
    """That rank's record if it is there, and whether it is sure to be of this attempt."""
    store, life = default_store(), f"gradsan/alive/{peer}"
    if not store.check([life]):
        return None, False
    joined, alive = map(int, store.get(life).split())
    key = f"gradsan/{joined}/{key}"
    return json.loads(store.get(key)) if store.check([key]) else None, alive > time_of_joining()
