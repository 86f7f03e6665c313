"""Holds a parameter at its starting weights, so that two runs cannot drift apart."""

import array
import collections
import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradsan.core.native import Entry
from gradsan.pytorch.internals.hooks.shards import corner_of, reduced_like
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.keyed import Item, keys_of, real, seeded_gradients, sketches
from gradsan.pytorch.tensors.moving import move_by_a_rounding
from gradsan.pytorch.tensors.room import room_on
from gradsan.pytorch.tensors.snapshots import host_tensors

# A weight of 0 hides the gradients behind it, so it becomes this or its negative. No model starts
# from this number, which lets a resumed run know it.
_OFF_ZERO = 131 / 2**14
_ELEMENTS_AT_ONCE = 1 << 25
_SUMS_AGREE = 1e-11  # whatever order a GPU takes them in
_COPIES_IN_A_STEP, _COPIES_IN_FIRST_STEP = 3, 5  # of the weights, with ours and the keys


def _local(tensor: Tensor) -> Tensor:
    return real(dense(tensor).data)


def can_hold(parameter: Tensor) -> bool:
    local = dense(parameter)
    is_here = is_plain(local) and local.device.type in ("cpu", "cuda")
    return is_here and real(local).is_floating_point() and local.itemsize > 1


def _on_host(tensor: Tensor) -> Tensor:
    (copy,) = host_tensors([((tensor.numel(),), (1,), tensor.dtype)], tensor.device)
    return copy.view(tensor.shape).copy_(tensor, non_blocking=True)


def _off_zero(local: Tensor, corner: Sequence[int]) -> Tensor:
    """A chessboard, which a transposition or a cut at an even place leaves as it is. One sign alone
    would not do, as the gradient behind a LayerNorm sums to 0."""
    moved = torch.full_like(local, _OFF_ZERO)
    for axis, start in enumerate(corner if len(corner) > 1 else ()):
        moved.movedim(axis, 0)[1 - start % 2 :: 2] *= -1
    return moved


class HeldWeight:
    """This rank's part of a parameter. `copy` is the model's own, if this is a master copy."""

    def __init__(self, parameter: Tensor, name: str, copy: Tensor | None) -> None:
        self.parameter, self.name, self.copy = parameter, name, copy
        self.master: Tensor | None = None  # if the optimizer keeps one to itself
        local, self._corner = _local(parameter), corner_of(parameter)
        least, most = map(float, local.abs().aminmax()) if local.numel() else (1.0, 1.0)
        self._starts_at_0 = most == 0 and not name.endswith("bias")
        self._was_0 = self._starts_at_0 or least == most == _OFF_ZERO
        self._before: Tensor | None = None  # the weights, during a step
        # The job may need all of its device between two steps.
        self._keys = self._host_keys = _on_host(keys_of(local * 0 if self._was_0 else local))
        self.left_as: Tensor | None = None  # a sketch of the weights, as they were last put back

    @property
    def _updated(self) -> Tensor:
        return self.parameter if self.master is None else self.master

    def owner(self, is_models: bool) -> Tensor:
        """The tensor that has the model's gradient, or else the optimizer's."""
        return self.copy if is_models and self.copy is not None else self.parameter

    def label(self) -> Entry:
        """As src/record/sketched.h describes it."""
        whole, local = self.parameter.shape, dense(self.parameter).shape
        is_placed = hasattr(self.parameter, "to_local")
        label: Entry = {"name": self.name, "shape": list(whole), "count": self._keys.numel()}
        label["dtype"] = str(_local(self._updated).dtype).removeprefix("torch.")
        label["was_zero"] = self._was_0
        if is_placed:
            label["corner"] = self._corner
            label["in_rows"] = local[1:] == whole[1:]
            label["offset"] = sum(self._corner[:1]) * math.prod(whole[1:])
        return label

    def _here(self, kept: Tensor) -> Tensor:
        return kept.to(dense(self.parameter).device, non_blocking=True)

    def keep(self, *, on_host: bool) -> None:
        """Before each step."""
        local = _local(self.parameter)
        if on_host:
            self._before = _on_host(local)
        else:
            self._before = local.clone(memory_format=torch.contiguous_format)
            self._keys = self._here(self._keys)

    def starting_items(self) -> list[Item]:
        keys = self._here(self._keys)
        return [
            Item(keys),
            Item(keys, keys * 0 if self._was_0 else _local(self.parameter).contiguous()),
        ]

    def gradient_item(self, owner: Tensor, step: int | None, jitter: float) -> Item:
        """With a `step`, sketching it leaves the seeded gradient in its values."""
        if owner.grad is None:
            values = torch.zeros_like(_local(owner), memory_format=torch.contiguous_format)
        else:
            owner.grad = reduced_like(owner.grad, owner)
            values = _local(owner.grad).contiguous()
        table = None
        if step is not None:
            table = seeded_gradients(step, jitter, values.dtype, values.device)
        return Item(self._here(self._keys), values, table=table)

    def update_item(self) -> Item:
        assert self._before is not None
        now, before, self._before = _local(self._updated).contiguous(), self._before, None
        keys, self._keys = self._here(self._keys), self._host_keys
        return Item(keys, now, self._here(before).to(now.dtype))

    def moved(self, start: Tensor, move: int, epsilon: float) -> Tensor:
        """Off 0, and by a rounding if `move` is not 0. The result may be `start`, changed."""
        local = _local(self.parameter)
        start = _off_zero(local, self._corner).contiguous() if self._starts_at_0 else start
        if move:  # Replicas get the same noise.
            start = start.to(local.dtype)
            generator = torch.Generator(start.device).manual_seed(move + start.numel())
            move_by_a_rounding(start, epsilon, generator)
        return start

    def put_back(self, start: Tensor) -> None:
        for each in (self.parameter, self.master, self.copy):
            if each is not None:
                _local(each).copy_(start)


def give_gradient(owner: Tensor, values: Tensor, *, is_sparse: bool) -> None:
    if is_sparse:
        owner.grad = values.to_sparse(1)
        return
    if owner.grad is None:
        owner.grad = torch.zeros_like(owner)
    if (local := _local(owner.grad)).data_ptr() != values.data_ptr():
        local.copy_(values)


def in_batches(weights: Sequence[HeldWeight]) -> Iterator[list[HeldWeight]]:
    """Each is on one device, and small enough for its keys and a copy to fit beside the job."""
    for _, alike in itertools.groupby(weights, lambda one: dense(one.parameter).device):
        batch, elements = [], 0
        for one in alike:
            batch.append(one)
            if (elements := elements + dense(one.parameter).numel()) >= _ELEMENTS_AT_ONCE:
                yield batch
                batch, elements = [], 0
        if batch:
            yield batch


def keep_all(weights: Sequence[HeldWeight], *, is_first: bool) -> None:
    """On their device, if the optimizer then has room for its work, and at first for its state."""
    sizes: collections.Counter[torch.device] = collections.Counter()
    for one in weights:
        sizes[dense(one.parameter).device] += dense(one.parameter).nbytes
    copies = _COPIES_IN_FIRST_STEP if is_first else _COPIES_IN_A_STEP
    full = {
        gpu
        for gpu, size in sizes.items()
        if gpu.type == "cuda" and room_on(gpu).limit < copies * size
    }
    for one in weights:
        one.keep(on_host=dense(one.parameter).device in full)


def starting_sketches(weights: Sequence[HeldWeight]) -> bytes:
    lists = (
        [item for one in batch for item in one.starting_items()] for batch in in_batches(weights)
    )
    return b"".join(map(sketches, lists))


def _rows(items: Sequence[Item]) -> Tensor:
    return torch.frombuffer(bytearray(sketches(items)), dtype=torch.float64).view(len(items), -1)


def undo_step(
    batch: Sequence[HeldWeight], move: int, epsilon: float
) -> tuple[bytes, list[bytes | None]]:
    """Puts the weights back, and the first time moves them. Returns the sketches of their updates,
    and of whatever the script has done to each since it was last put back."""
    items = [one.update_item() for one in batch]
    updates, starts = sketches(items), []
    for one, item in zip(batch, items, strict=True):
        assert item.base is not None
        start = one.moved(item.base, move, epsilon) if one.left_as is None else item.base
        one.put_back(start)
        starts.append(Item(item.keys, start))
    edits = []
    for one, now in zip(batch, _rows(starts), strict=True):
        edit, one.left_as = now - (now if one.left_as is None else one.left_as), now
        is_edited = (edit.abs() > _SUMS_AGREE * (now.abs() + now[-1].sqrt())).any()
        edits.append(array.array("d", edit.tolist()).tobytes() if is_edited else None)
    return updates, edits
