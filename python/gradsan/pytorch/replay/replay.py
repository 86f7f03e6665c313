"""Carries out a plan: computes nodes of one call of a graph from given values, within the room."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.shield import tick
from gradsan.core.memory import Room
from gradsan.core.plan import Action, Box, Trait
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.replay.axes import extents
from gradsan.pytorch.replay.operators import substitute, widened
from gradsan.pytorch.replay.planning import Cut, steps_of
from gradsan.pytorch.replay.rounding import UNKNOWN, Rounding
from gradsan.pytorch.replay.tape import Heard
from gradsan.pytorch.tensors.snapshots import Snapshot, contents, host_tensors, snapshot_all

_HOST = torch.device("cpu")
_RUN, _FREE, _LOAD, _PIECE, _DROP = Action.RUN, Action.FREE, Action.LOAD, Action.PIECE, Action.DROP
_JOIN = {"amax": torch.maximum, "amin": torch.minimum}


class Piece(NamedTuple):
    """A root's value on each track, or the part of it in `box`. A large one may be on the host.

    With `heard`, it is instead what each track would pass to an operator that was recorded.
    """

    node: Node
    values: list[Any]
    box: Box | None = None
    heard: Heard | None = None


@dataclasses.dataclass
class _Whole:
    """A value that pieces are going into."""

    values: list[Any]
    on_host: bool
    is_sum: bool = False


def _each(values: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """Converts each track's value, and keeps those the same that are."""
    first = convert(values[0])
    return [first if value is values[0] else convert(value) for value in values]


def _within(values: list[Any], box: Box | None) -> list[Any]:
    if box is None:
        return values
    return _each(values, lambda value: value if value is UNKNOWN else value[box])


def _stored(value: Any) -> Any:
    return substitute(value, lambda v: snapshot_all({0: v})[0] if isinstance(v, Tensor) else v)


def _on_host(value: Any) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, Snapshot):
            return item.on_host()
        if isinstance(item, torch.device):
            return _HOST
        return item.cpu() if isinstance(item, Tensor) else item

    return substitute(value, convert)


def _loaded(value: Any) -> Any:
    return substitute(value, contents) if isinstance(value, list | tuple) else contents(value)


class Replay:
    """One run. A given value is a tensor, a Snapshot, a number or UNKNOWN."""

    def __init__(self, rounding: Rounding, given: Mapping[int, Any], room: Room) -> None:
        self._rounding, self._given, self._room = rounding, given, room
        rounding.budget = room.budget // 2
        self._disturbed = rounding.disturbed(given)
        self._values: dict[int, list[Any]] = {}
        self._stored: dict[int, list[Any]] = {}
        self._pieces: dict[int, list[Any]] = {}
        self._wholes: dict[int, _Whole] = {}

    def run(
        self,
        roots: Sequence[int],
        *,
        judged: Collection[int] = (),
        whole: bool = False,
        or_copy: int = 0,
    ) -> Iterator[Piece]:
        """Yields the roots. Those that are `judged` are computed although they are given.

        With `or_copy`, raises NoRoomError if that many bytes are sooner sent to the host and back.
        """
        rounding, values = self._rounding, self._values
        traits = {
            index: Trait.ON_HOST if type(value) is Snapshot else Trait.ON_DEVICE
            for index, value in self._given.items()
        }
        for index in roots:
            traits[index] = traits.get(index, 0) | Trait.WHOLE * whole
        for index in judged:
            traits[index] |= Trait.JUDGED
        for action, node, cut in steps_of(rounding, traits, roots, self._room, or_copy):
            if action is _DROP:
                del self._pieces[node.index]
            elif action is _PIECE:
                self._piece(node, cut)
            elif action is _FREE:
                values.pop(node.index, None)
                self._stored.pop(node.index, None)
            elif action is _RUN:
                tick()
                inputs = [values[index] for index in node.inputs]
                inputs = self._as_read(node, inputs) if self._disturbed else inputs
                values[node.index] = rounding.values(node, inputs)
                del inputs
            elif action is _LOAD:
                values[node.index] = _each(self._away(node.index), _loaded)
            elif action is Action.YIELD:
                held = values.get(node.index)
                yield Piece(node, held or _each(self._away(node.index), _on_host))
                del held
            elif action is Action.YIELD_PIECE:
                box = cut.box[: cut.axes.rank]
                yield Piece(node, _within(self._pieces[node.index], cut.within), box)
            else:
                _ACTIONS[action](self, node, cut)
            if rounding.heard:
                yield from self._heard(node)

    def _away(self, index: int) -> list[Any]:
        return self._stored.get(index) or [self._given[index]] * len(self._rounding.tracks)

    def _as_read(
        self, node: Node, inputs: list[list[Any]], boxes: Sequence[Box] | None = None
    ) -> list[list[Any]]:
        for slot, index in enumerate(node.inputs):
            if index in self._disturbed:
                box, given = boxes and boxes[slot], index in self._given
                inputs[slot] = self._rounding.as_read(index, inputs[slot], box or None, given)
        return inputs

    def _heard(self, node: Node) -> Iterator[Piece]:
        by_track, self._rounding.heard = self._rounding.heard, {}
        passed = {k: {heard.key: heard.value for heard in own} for k, own in by_track.items()}
        for heard in by_track.get(0, ()):
            tracks = range(len(self._rounding.tracks))
            values = [passed.get(place, {}).get(heard.key, heard.value) for place in tracks]
            yield Piece(node, values, heard=heard)

    # ---- The actions of a plan that is short of room ----

    def _store(self, node: Node, _: None) -> None:
        values = self._values.pop(node.index)
        if node.index not in self._stored and node.index not in self._given:
            self._stored[node.index] = _each(values, _stored)

    def _run_on_host(self, node: Node, _: None) -> None:
        tick()
        rounding, device = self._rounding, node.device or _HOST
        inputs = [_each(self._values.get(i) or self._away(i), _on_host) for i in node.inputs]
        moved = dataclasses.replace(node, kwargs=_on_host(node.kwargs), calls={})
        rounding.on_host = True
        results = rounding.values(moved, self._as_read(node, inputs))
        rounding.on_host = False
        self._stored[node.index] = _each(results, lambda value: _kept(value, device))

    def _fetch(self, node: Node, cut: Cut) -> None:
        self._pieces[node.index] = _each(
            self._away(node.index),
            lambda value: value.window(cut.box) if isinstance(value, Snapshot) else value,
        )

    def _piece(self, node: Node, cut: Cut) -> None:
        tick()
        inputs = [
            _within((self._pieces if read.of_piece else self._values)[read.node], read.within)
            for read in cut.reads
        ]
        if self._disturbed:
            inputs = self._as_read(node, inputs, [read.box for read in cut.reads])
        self._pieces[node.index] = self._rounding.values(node, inputs, part=cut.is_part_of_a_sum)

    def _write(self, node: Node, cut: Cut, *, to_host: bool = False) -> None:
        assert cut.axes is not None
        pieces = _within(self._pieces[node.index], cut.within)
        whole = self._wholes.setdefault(node.index, _Whole([None] * len(pieces), to_host))
        if not to_host and tuple(extents(cut.box)) == cut.axes.shape:
            whole.values = pieces
            return
        put = functools.partial(self._put, whole, cut)
        for place, piece in enumerate(pieces):
            if piece is UNKNOWN:
                whole.values[place] = UNKNOWN
            elif cut.axes.results:
                tensors = whole.values[place] or [None] * len(piece)
                parts = zip(tensors, piece, cut.axes.results, strict=True)
                whole.values[place] = [put(*part) for part in parts]
            else:
                whole.values[place] = put(whole.values[place], piece, range(cut.axes.rank))

    def _put(
        self,
        whole: _Whole,
        cut: Cut,
        tensor: Tensor | None,
        piece: Tensor | None,
        following: Sequence[Any],
    ) -> Tensor | None:
        """`following` has, for the leading axes of the result, the axis of the cut or None."""
        axes, lengths = cut.axes, extents(cut.box)
        if piece is None or axes is None:
            return None
        summed = [
            k for k, size in enumerate(axes.shape) if k not in following and lengths[k] < size
        ]
        dtype = widened(piece.dtype, self._rounding.wide) if summed else piece.dtype
        whole.is_sum |= bool(summed)
        if axes.combine == "mean":
            piece = piece.to(dtype) * math.prod(lengths[k] / axes.shape[k] for k in summed)
        if tensor is None:
            shape = list(piece.shape)
            for place, axis in enumerate(following):
                shape[place] = shape[place] if axis is None else axes.shape[axis]
            tensor = _new_tensor(shape, dtype, piece.device, on_host=whole.on_host)
        target = tensor[tuple([slice(None) if k is None else cut.box[k] for k in following])]
        if not any(cut.box[axis].start for axis in summed):
            target.copy_(piece)
        else:
            _JOIN.get(axes.combine, torch.add)(target, piece.to(target.device), out=target)
        return tensor

    def _close(self, node: Node, _: None) -> None:
        whole = self._wholes.pop(node.index)
        values = self._rounding.finished(node, whole.values) if whole.is_sum else whole.values
        if whole.on_host:
            self._stored[node.index] = [_kept(value, node.device or _HOST) for value in values]
        else:
            self._values[node.index] = values


def _new_tensor(
    shape: list[int], dtype: torch.dtype, device: torch.device, *, on_host: bool
) -> Tensor:
    if not on_host:
        return torch.empty(shape, dtype=dtype, device=device)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return host_tensors([(shape, strides, dtype)], device)[0]


def _kept(value: Any, device: torch.device) -> Any:
    return substitute(value, lambda v: Snapshot(v, device) if isinstance(v, Tensor) else v)


_ACTIONS: dict[Action, Callable[[Replay, Node, Any], None]] = {
    Action.STORE: Replay._store,
    Action.RUN_ON_HOST: Replay._run_on_host,
    Action.FETCH: Replay._fetch,
    Action.WRITE: Replay._write,
    Action.WRITE_TO_HOST: functools.partial(Replay._write, to_host=True),
    Action.CLOSE: Replay._close,
}
