"""Gives checks on a CPU as little room as a full GPU would, and measures what they take."""

import collections
import contextlib
import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gradsan.core.memory import Room
from gradsan.pytorch.checks import evidence
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.replay import replay
from gradsan.pytorch.tensors import room, snapshots


class Meter(TorchDispatchMode):
    """Counts the bytes that operators allocate, for as long as they live."""

    supports_higher_order_operators = True

    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self.actions = collections.Counter()
        self.cut = set()  # operators
        self.on_host = False

    def _freed(self, size):
        self.live -= size

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        dense = [t for t in tree_leaves((args, kwargs)) if snapshots_can_hold(t)]
        known = {t.untyped_storage().data_ptr() for t in dense}
        for tensor in filter(snapshots_can_hold, () if self.on_host else tree_leaves(result)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in known:
                known.add(storage.data_ptr())
                self.live += storage.nbytes()
                weakref.finalize(storage, self._freed, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result


def snapshots_can_hold(item):
    return isinstance(item, torch.Tensor) and item.layout == torch.strided


def upload(snapshot, host):
    room.wait_for(snapshot.device)
    return host.to(snapshot.device, copy=True)


@contextlib.contextmanager
def cramped(budget, limit=2**40):
    """Yields a Meter. As on a GPU, what comes from the host is copied, and counts."""
    meter = Meter()
    hear, steps_of = evidence.ReplayComparison._hear, replay.steps_of

    def hear_metered(*args):
        with in_this_thread(meter):
            hear(*args)

    def counted_steps(*args):
        steps = steps_of(*args)
        meter.actions.update(action.name for action, _, _ in steps)
        meter.cut.update(
            node.op for _, node, cut in steps if cut and cut.box[:1] and cut.box[0].start
        )
        for step in steps:
            meter.on_host = step[0].name == "RUN_ON_HOST"
            yield step
        meter.on_host = False

    with (
        mock.patch.object(room, "room_on", lambda device: Room(budget, limit)),
        mock.patch.object(snapshots, "_LEAST_MAPPED", 1),
        mock.patch.object(snapshots.Snapshot, "_uploaded", upload),
        mock.patch.object(evidence.ReplayComparison, "_hear", hear_metered),
        mock.patch.object(replay, "steps_of", counted_steps),
    ):
        yield meter
