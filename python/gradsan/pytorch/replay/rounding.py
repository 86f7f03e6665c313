"""Computes one node under several ways of rounding, side by side."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.core.graph import Flag, Kind, Role
from gradsan.core.plan import Box
from gradsan.core.stats import dtype_code
from gradsan.pytorch.graph.joint import ADDRESSING, Joint
from gradsan.pytorch.graph.node import Node, Symbols
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.internals.hooks.groups import has_peers, is_distributed
from gradsan.pytorch.replay import flex, operators
from gradsan.pytorch.replay.addresses import run_addressing
from gradsan.pytorch.replay.draws import OwnDraws
from gradsan.pytorch.replay.operators import Inputs
from gradsan.pytorch.replay.seeded import run_seeded
from gradsan.pytorch.replay.tape import Heard, Tape, UnrecordedError
from gradsan.pytorch.tensors.copies import LOW_PRECISION, is_inexact, jittered
from gradsan.pytorch.tensors.machine import uses_tf32
from gradsan.pytorch.tensors.snapshots import contents

# The value of a node that cannot be computed a second time, and of all that follows from it.
UNKNOWN: Any = object()

_VIEWS = frozenset((Kind.RESHAPE, Kind.VIEW, Kind.ITEM, Kind.SYMBOL))
_ALWAYS_NATIVE = frozenset((Kind.CONSTANT, Kind.PIN, Kind.ATTENTION))
_FIRST_SPECIAL = Kind.NATIVE


@dataclass
class Track:
    """One way to round: which nodes round to their own dtype, while the rest stay wide."""

    rounded: Collection[int] = ()
    # Makes another sample of the same noise, if not 0: values are scaled while they round.
    dither: float = 0.0
    # Values that the users of these nodes read in place of the nodes' own.
    overrides: Mapping[int, Any] = field(default_factory=dict)
    # The root mean square of uniform noise that the users of these nodes see in them.
    noise: Mapping[int, float] = field(default_factory=dict)
    # The place of an earlier track whose comparisons this one adopts, tie masks excepted.
    masks_from: int | None = None


class Rounding:
    """Computes nodes of one pass of one call. A node has a value for each track."""

    def __init__(
        self,
        joint: Joint,
        symbols: Symbols,
        wide: torch.dtype,
        tracks: Sequence[Track],
        *,
        backward: bool = False,
        tape: Tape | None = None,
    ) -> None:
        self.joint, self.symbols, self.wide, self.tracks = joint, symbols, wide, tracks
        self._backward, self._tape = backward, tape
        self._lone = tracks[0] if len(tracks) == 1 else None
        self.budget = 0  # the bytes that an operator may use for its own blocks
        self.on_host = False  # whether the node is being run there
        self.obstacles: dict[str, None] = {}  # operators that could not be replayed, in order
        # For each track that ran the latest taped node: what it passed to the operators.
        self.heard: dict[int, list[Heard]] = {}
        self._heard: list[Heard] = []

    @property
    def lone_rounded(self) -> frozenset[int] | None:
        """The nodes that round, if that is all there is to say of how each is computed."""
        track = self._lone
        is_plain = track and not (track.dither or track.overrides or track.noise)
        return frozenset(track.rounded) if track and is_plain else None

    def natives(self, given: Collection[int]) -> set[int]:
        """Those that a lone track holds in their own dtype, and computes with no wide copies."""
        nodes, track, natives = self.joint.nodes, self.tracks[0], set(given)
        nominal = set(given)
        for node in (node for node in nodes if node.index not in nominal):
            reads_nominal, rounds = nominal.issuperset(node.inputs), self._rounds(node, track)
            is_wide = node.dtype == self.wide or not is_inexact(node.dtype)
            if node.kind in _VIEWS:
                is_native = rounds = reads_nominal
            elif rounds or node.kind in _ALWAYS_NATIVE:
                is_native, rounds = reads_nominal or node.kind in (Kind.CAST, Kind.ATTENTION), True
            else:
                sources = [nodes[index].dtype for index in node.inputs]
                widens = [one for one in sources if one != self.wide and is_inexact(one)]
                is_native = is_wide and (node.kind == Kind.CAST or not widens)
            natives.update([node.index] * is_native)
            nominal.update([node.index] * (rounds or is_wide))
        return natives

    # ---- What a node's users read ----

    def disturbed(self, given: Collection[int]) -> set[int]:
        """The nodes whose users may read something else than their values."""
        nodes = {index for track in self.tracks for index in (*track.overrides, *track.noise)}
        if any(track.dither for track in self.tracks):
            inputs = self.joint.flagged(Flag.INPUT)
            nodes.update(index for index in given if self._backward or index in inputs)
        return nodes

    def as_read(self, index: int, values: list[Any], box: Box | None, given: bool) -> list[Any]:
        """`values` are the part of a disturbed node that `box` says, or else all of it."""
        others = (track.overrides[index] for track in self.tracks if index in track.overrides)
        override = contents(next(others, UNKNOWN))
        read = []
        for track, value in zip(self.tracks, values, strict=True):
            if override is not UNKNOWN and (value is UNKNOWN or index in track.overrides):
                value = contents(track.overrides.get(index, override))[box or ...]
                value = value.cpu() if self.on_host else value
            if index in track.noise and isinstance(value, Tensor):
                value = value + _uniform(value, box) * (track.noise[index] * math.sqrt(12))
            read.append(_nudged(value, track) if track.dither and given else value)
        return read

    # ---- Computing ----

    def values(self, node: Node, inputs: Sequence[list[Any]], *, part: bool = False) -> list[Any]:
        """A `part` of a sum may be left unrounded: `finished` rounds the whole."""
        value = self._part if part else self._value
        first = [values[0] for values in inputs]
        if self._lone and not node.callees.taped:
            return [value(node, first, self._lone)]
        results: list[Any] = []
        for place, track in enumerate(self.tracks):
            own = [values[place] for values in inputs] if place else first
            if track.masks_from is not None and self._is_threshold_mask(node):
                results.append(results[track.masks_from])
            elif place and self._shares(node, track, own, first):
                results.append(results[0])
            else:
                results.append(value(node, own, track))
                if self._heard:
                    self.heard[place], self._heard = self._heard, []
        return results

    def finished(self, node: Node, values: list[Any]) -> list[Any]:
        return [
            self._rounded(node, value, track) if self._rounds(node, track) else value
            for value, track in zip(values, self.tracks, strict=True)
        ]

    def _shares(self, node: Node, track: Track, own: Inputs, first: Inputs) -> bool:
        for value, other in zip(own, first, strict=True):
            if value is not other:
                return False
        # A user's kernel may be random without saying so.
        return node.kind in _VIEWS or (
            node.kind != Kind.NATIVE
            and self._rounds(node, track) == self._rounds(node, self.tracks[0])
        )

    def _is_threshold_mask(self, node: Node) -> bool:
        return (
            node.dtype == torch.bool and not self.joint.analysis.roles[node.index] & Role.TIE_MASK
        )

    def _rounds(self, node: Node, track: Track) -> bool:
        return node.index in track.rounded and (
            node.dtype != self.wide or node.kind == Kind.SUBGRAPH
        )

    def _value(self, node: Node, inputs: Inputs, track: Track) -> Any:
        for value in inputs:
            if value is UNKNOWN:
                return UNKNOWN
        kind, is_special = node.kind, node.callees.taped or node.op in ADDRESSING
        if kind in _VIEWS and not is_special:
            return operators.run_view(node, inputs)
        if kind >= _FIRST_SPECIAL or is_special:
            try:
                return self._special(node, inputs, track)
            except (ObstacleError, UnrecordedError) as obstacle:
                self.obstacles[str(obstacle)] = None
                return UNKNOWN
        if kind in _ALWAYS_NATIVE:
            return self._native(node, inputs)
        return self._ordinary(node, inputs, track)

    def _ordinary(self, node: Node, inputs: Inputs, track: Track) -> Any:
        rounds = self._rounds(node, track)
        if rounds and node.kind >= Kind.SCATTER_ADD:
            return self._native(node, inputs)
        if rounds and self._reads_rounded(node, inputs, track):
            return operators.call(node, inputs)
        if track.dither and node.kind == Kind.REDUCTION:
            inputs = [_biased(value) for value in inputs]
        value = self._wide(node, inputs)
        return self._rounded(node, value, track) if rounds else value

    def _part(self, node: Node, inputs: Inputs, track: Track) -> Any:
        """The parts of a product round, as they do where a kernel splits the sum."""
        own = node.kind == Kind.PRODUCT
        return self._value(node, inputs, track if own else Track(dither=track.dither))

    def _special(self, node: Node, inputs: Inputs, track: Track) -> Any:
        """The value of a node that is not simply run again."""
        callees, tape = node.callees, self._tape
        if node.kind == Kind.MUTATION:
            return inputs[1].expand(inputs[0].shape).to(inputs[0].device)
        if node.op in ADDRESSING:
            return run_addressing(self.joint, node, inputs, self.symbols)
        if node.kind == Kind.SEEDED and self._backward:
            return run_seeded(node, inputs)
        if node.kind == Kind.RANDOM and self._backward and node.flags & Flag.IN_FORWARD:
            # Backward draws anew. Any other draw, the same on each track, shows what that does.
            with in_this_thread(OwnDraws()):
                return self._native(node, inputs)
        # Code that we cannot see into may hide a collective.
        repeats = not is_distributed() and tape is not None and tape.may_repeat
        if obstacle := (
            callees.obstacle or (has_peers() and callees.linked) or (not repeats and callees.opaque)
        ):
            raise ObstacleError(obstacle)
        if node.op in flex.OPS:
            rounds = node.index in track.rounded
            value = flex.run_flex(node, inputs, self.wide, rounds=rounds, budget=self.budget)
            return operators.as_traced(node, value, self.symbols) if rounds else value
        if node.op == "higher_order.cond" and track is self.tracks[0]:
            self.joint.branches[node.index] = int(not operators.arguments(node, inputs)[0][0])
        if node.kind == Kind.SUBGRAPH:
            return self._ordinary(node, inputs, track)
        return self._native(node, inputs)

    def _reads_rounded(self, node: Node, inputs: Inputs, track: Track) -> bool:
        sources = map(self.joint.nodes.__getitem__, node.inputs)
        return not track.dither and all(map(operators.is_nominal, sources, inputs))

    def _playing(self, node: Node) -> Any:
        if self._tape is None:
            raise UnrecordedError(node.op)
        self._heard = []
        unfilled = self.joint.may_read_garbage(node)
        return self._tape.playing(
            node, self._heard, unfilled=unfilled, on_host=self.on_host, alone=not is_distributed()
        )

    def _native(self, node: Node, inputs: Inputs) -> Any:
        if node.callees.taped:
            with self._playing(node):
                return operators.run_native(self.joint, node, inputs, self.symbols)
        value = operators.run_native(self.joint, node, inputs, self.symbols)
        return value.zero_() if node.kind == Kind.CONSTANT and "empty" in node.op else value

    def _wide(self, node: Node, inputs: Inputs) -> Any:
        try:
            if node.callees.taped:
                with self._playing(node):
                    return operators.run_wide(node, inputs, self.wide)
            return operators.run_wide(node, inputs, self.wide)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, AssertionError):
            # Not every kernel exists in every dtype.
            return self._native(node, inputs)

    def _rounded(self, node: Node, value: Any, track: Track) -> Any:
        if track.dither and isinstance(value, Tensor) and node.dtype in LOW_PRECISION:
            scale = 1 - track.dither
            return (value * scale).to(node.dtype).to(value.dtype) / scale
        return operators.as_traced(node, value, self.symbols)


def _uniform(value: Tensor, box: Box | None) -> Tensor:
    """Numbers between -1/2 and 1/2 that depend on the place alone, so that all pieces agree."""
    total = torch.zeros((), device=value.device)
    for axis, size in enumerate(value.shape):
        start = box[axis].start if box else 0
        numbers = torch.rand(start + size, generator=torch.Generator().manual_seed(axis))
        total = total[..., None] + numbers[start:].to(value.device)
    return total.frac_().sub_(0.5)


def _nudged(value: Any, track: Track) -> Any:
    """A float32 input moved by a few roundings, so that near ties can flip."""
    if isinstance(value, Tensor) and value.dtype == torch.float32 and value.layout == torch.strided:
        return jittered(value.double(), 2 * torch.finfo(value.dtype).eps, track.dither)
    return value


def _biased(value: Any) -> Any:
    """Every term raised by one float32 rounding of its size: what a sum may lose as it accumulates,
    and all that is left of it where the terms cancel."""
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return value
    wide = value.double()
    return wide + wide.abs().nan_to_num(0, 0) * (torch.finfo(torch.float32).eps / 2)


def consistent_roundings(joint: Joint) -> list[set[int]]:
    """Ways in which both passes may round the forward values that backward uses, besides none."""
    forward = joint.flagged(Flag.IN_FORWARD)
    stored = [forward & joint.flagged(flag) for flag in (Flag.STORED_FORWARD, Flag.STORED_BACKWARD)]
    casts = {index for index in forward if joint.nodes[index].kind == Kind.CAST}
    ways = [forward, *stored, casts, *(casts | nodes for nodes in stored)]
    return [way for place, way in enumerate(ways) if way and way not in ways[:place]]


def precision_of(joint: Joint, device_type: str) -> int:
    """The code of the narrowest dtype that the graph computes in. TF32 has float16's digits."""
    narrowest = joint.precision
    if device_type == "cuda" and narrowest == dtype_code(torch.float32):
        ops = {joint.nodes[index].op for index in joint.products}
        if ops and uses_tf32(torch.device(device_type), convolves="aten.convolution" in ops):
            return dtype_code(torch.float16)
    return narrowest


def screening_dtype(joint: Joint) -> torch.dtype:
    """float32 is ample for a half-precision graph; whatever it flags is replayed in float64."""
    return torch.float64 if joint.is_wide else torch.float32
