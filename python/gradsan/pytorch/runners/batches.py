"""Draws a case's batches once, so that all arms train on the same and none on the held-out."""

import ctypes
import functools
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import UsageError
from gradsan.pytorch.internals.tensors import tree_leaves, tree_map_only
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.state import named_tensors
from gradsan.pytorch.tensors.copies import is_plain, laid_out

_MOST_HELD_OUT = 8
_HELD_OUT_SHARE = 5  # of a few batches, one in this many
MOST_BYTES = 4 << 30

Batch = tuple[Any, ...]


class _Kept:
    """A tensor of a batch, on the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.device, self.requires_grad = tensor.device, tensor.requires_grad
        self.copy = laid_out(tensor.detach(), tensor.stride(), device=torch.device("cpu"))
        dense = self.copy.contiguous()
        content = hashlib.sha256(ctypes.string_at(dense.data_ptr(), dense.nbytes)).digest()
        self.key = (
            content,
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            self.device,
            self.requires_grad,
        )

    def fresh(self) -> Tensor:
        copy = laid_out(self.copy, self.copy.stride(), device=self.device)
        return copy.requires_grad_(self.requires_grad)


def _identity(value: Any) -> Hashable:
    """Equal for equal contents, or for the same object where its contents cannot be read."""

    def of_leaf(leaf: Any) -> Hashable:
        return leaf if isinstance(leaf, str | int | float | None) else id(leaf)

    return tuple(map(of_leaf, tree_leaves(value)))


class Batches:
    """The arguments of each step of one seed. Without a source they are the case's own."""

    def __init__(self, program: Program, source: Iterable[Any] | None, steps: int) -> None:
        self._program = program
        self._argument_count = len(program.arguments()[0])
        self._tensors: dict[Hashable, _Kept] = {}
        self._bytes = 0
        self.was_cut_short = False
        drawn = [] if source is None else list(self._draw(source, steps + _MOST_HELD_OUT))
        if source is not None and not drawn:
            raise UsageError("batches(device) yields nothing.")
        self._own_places = self._places_of_weights(drawn)
        # Arguments that batches give values for, but that are trained as weights.
        self.overruled = [
            place
            for place in sorted(self._own_places)
            if len({_identity(batch[place]) for batch in drawn if self._is_whole(batch)}) > 1
        ]
        distinct = {self._identity(batch): batch for batch in drawn or [()]}
        self.is_one_batch = len(distinct) == 1
        count = min(max(len(distinct) // _HELD_OUT_SHARE, 1), _MOST_HELD_OUT)
        held = list(distinct)[-count:]
        self._held_out = [distinct[key] for key in held]
        self._training = [batch for batch in drawn if self._identity(batch) not in held]

    def training(self) -> Iterator[Batch]:
        """Without end: batches that run out start again."""
        return map(self._arguments, itertools.cycle(self._training or self._held_out))

    def held_out(self) -> Iterator[Batch]:
        return map(self._arguments, self._held_out)

    def weights(self) -> list[Tensor]:
        """The tensors to train: all that require a gradient, but for those that batches replace."""
        args = self._program.arguments()[0]
        data = [arg for place, arg in enumerate(args) if place not in self._own_places]
        replaced = {id(tensor) for tensor in named_tensors([("", data)]).values()}
        return [leaf for leaf in self._program.leaves.values() if id(leaf) not in replaced]

    def _is_whole(self, batch: Batch) -> bool:
        """A batch either leaves the weights out, or has something in their places."""
        return len(batch) >= self._argument_count

    def _identity(self, batch: Batch) -> Hashable:
        ignored = self._own_places if self._is_whole(batch) else ()
        return _identity([value for place, value in enumerate(batch) if place not in ignored])

    def _draw(self, source: Iterable[Any], count: int) -> Iterator[Batch]:
        for batch in itertools.islice(source, count):
            if not isinstance(batch, tuple | list):
                raise UsageError(
                    "batches(device) must yield tuples of arguments, "
                    f"not a {type(batch).__name__}. A single argument is written (x,)."
                )
            if self._bytes > MOST_BYTES:
                self.was_cut_short = True
                return
            yield tuple(tree_map_only(Tensor, functools.partial(self._keep, {}), batch))

    def _keep(self, in_batch: dict[int, _Kept], tensor: Tensor) -> Any:
        """Equal tensors of different batches are kept once. Within one, only the same tensor is."""
        if not is_plain(tensor) or (tensor.requires_grad and self._program.leaves.name_of(tensor)):
            return tensor
        if id(tensor) not in in_batch:
            kept = _Kept(tensor)
            key = (kept.key, sum(other.key == kept.key for other in in_batch.values()))
            self._bytes += 0 if key in self._tensors else kept.copy.nbytes
            in_batch[id(tensor)] = self._tensors.setdefault(key, kept)
        return in_batch[id(tensor)]

    def _places_of_weights(self, drawn: list[Batch]) -> set[int]:
        """The positions at which the case's own argument stays, whatever a batch has there."""
        args = self._program.arguments()[0]
        if not drawn:
            return set(range(len(args)))
        tensors = [list(named_tensors([("", arg)]).values()) for arg in args]
        trainable = {p for p, held in enumerate(tensors) if any(t.requires_grad for t in held)}
        if len(drawn[0]) < len(args):
            return trainable if len(drawn[0]) + len(trainable) <= len(args) else set()
        # An input may require a gradient too. Unlike a weight, it changes from batch to batch.
        steady = {
            place
            for place in trainable
            if any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors[place])
            or len({_identity(batch[place : place + 1]) for batch in drawn}) == 1
        }
        given = {id(tensor) for held in tensors for tensor in held}
        has_others = any(id(leaf) not in given for leaf in self._program.leaves.values())
        return steady if steady or has_others else trainable

    def _arguments(self, batch: Batch) -> Batch:
        own = self._program.arguments()[0]
        given = list(tree_map_only(_Kept, functools.cache(_Kept.fresh), batch))
        for place in sorted(self._own_places):
            given[place : place + self._is_whole(batch)] = [own[place]]
        return tuple(given)
