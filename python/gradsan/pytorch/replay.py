"""Replays part of a joint graph under several ways of rounding, side by side."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsan._graph import Flag, Kind, Role
from gradsan._judge import Trial
from gradsan._stats import dtype_code
from gradsan.pytorch import operators
from gradsan.pytorch.joint import Joint, Node, Symbols
from gradsan.pytorch.operators import Values
from gradsan.pytorch.stats import comparable, compare
from gradsan.pytorch.tensors import LOW_PRECISION, contents, forked_rng

# The value of a node that cannot be computed a second time, and of all that follows from it.
UNKNOWN: Any = object()

_VIEWS = (Kind.RESHAPE, Kind.VIEW, Kind.ITEM, Kind.SYMBOL)
_ALWAYS_NATIVE = (Kind.CONSTANT, Kind.PIN, Kind.ATTENTION, Kind.NATIVE)
_BATCH_BYTES = 1 << 26


@dataclass
class Track:
    """One way to round: which nodes round to their own dtype, while the rest stay wide."""

    rounded: Collection[int] = ()
    # Makes another sample of the same noise, if not 0: values are scaled while they round.
    dither: float = 0.0
    # Values to use in place of these nodes' own.
    overrides: Mapping[int, Any] = field(default_factory=dict)
    # An earlier track whose comparisons this one adopts, tie masks excepted.
    masks_from: "Track | None" = None
    values: Values = field(default_factory=dict)


class Replay:
    """Computes nodes of one call of a graph from given values."""

    def __init__(
        self, joint: Joint, symbols: Symbols, wide: torch.dtype, *, backward: bool
    ) -> None:
        self.backward = backward
        self.joint = joint
        self.symbols = symbols
        self.wide = wide
        self.obstacles: dict[str, None] = {}  # operators that could not be replayed, in order

    def run(
        self, given: Mapping[int, Any], roots: Sequence[int], tracks: Sequence[Track]
    ) -> Iterator[Node]:
        """Yields each node while its values are in the tracks, where the caller may replace them.

        A given value may be a Snapshot, or a function that makes the value.
        """
        for index, dead in self.joint.schedule(given, roots):
            node = self.joint.nodes[index]
            if index in given:
                source = given[index]
                value = source() if isinstance(source, Later) else contents(source)
                for track in tracks:
                    track.values[index] = self._nudged(value, track) if track.dither else value
            else:
                self._step(node, tracks)
            for track in tracks:
                if index in track.overrides:
                    track.values[index] = contents(track.overrides[index])
            yield node
            for track in tracks:
                for spent in dead:
                    del track.values[spent]

    def _step(self, node: Node, tracks: Sequence[Track]) -> None:
        first = tracks[0]
        for track in tracks:
            if track.masks_from is not None and self._is_threshold_mask(node):
                track.values[node.index] = track.masks_from.values[node.index]
                continue
            shares = (
                track is not first
                and node.kind != Kind.NATIVE  # a user's kernel may be random without saying so
                and (node.kind in _VIEWS or self._rounds(node, track) == self._rounds(node, first))
                and all(track.values[i] is first.values[i] for i in node.inputs)
            )
            track.values[node.index] = (
                first.values[node.index] if shares else self._value(node, track)
            )

    def _is_threshold_mask(self, node: Node) -> bool:
        return (
            node.dtype == torch.bool and not self.joint.analysis.roles[node.index] & Role.TIE_MASK
        )

    def _rounds(self, node: Node, track: Track) -> bool:
        return node.index in track.rounded and node.dtype != self.wide

    def _value(self, node: Node, track: Track) -> Any:
        values = track.values
        if any(values[index] is UNKNOWN for index in node.inputs):
            return UNKNOWN
        if node.kind in _VIEWS:
            return operators.run_view(self.joint, node, values, self.symbols)
        if node.kind >= Kind.NATIVE and (special := self._special(node, values)) is not None:
            return special
        if node.kind in _ALWAYS_NATIVE:
            return self._native(node, values)
        rounds = self._rounds(node, track)
        if rounds and (node.kind >= Kind.SCATTER_ADD or self._reads_rounded(node, track)):
            return self._native(node, values)
        if track.dither and node.kind == Kind.REDUCTION:
            values = {index: _biased(values[index]) for index in node.inputs}
        value = self._wide(node, values)
        return self._rounded(node, value, track) if rounds else value

    def _special(self, node: Node, values: Values) -> Any:
        """The value of a node that is not simply run again; None for any other."""
        if node.kind == Kind.MUTATION:
            target, source = (values[index] for index in node.inputs[:2])
            return source.expand(target.shape).to(target.device)
        if node.kind == Kind.SEEDED and self.backward:
            return operators.run_seeded(node, values)
        if node.kind == Kind.RANDOM and self.backward and node.flags & Flag.IN_FORWARD:
            # Backward draws anew. Any other draw, the same on each track, shows what that does.
            with forked_rng():
                return self._native(node, values)
        if node.kind in (Kind.RANDOM, Kind.SEEDED, Kind.EFFECT) or _may_communicate(node):
            self.obstacles[node.op] = None
            return UNKNOWN
        return None

    def _reads_rounded(self, node: Node, track: Track) -> bool:
        nodes = self.joint.nodes
        return not track.dither and all(
            operators.is_nominal(nodes[index], track.values[index]) for index in node.inputs
        )

    def _native(self, node: Node, values: Values) -> Any:
        value = operators.run_native(self.joint, node, values, self.symbols)
        return value.zero_() if node.op.startswith("aten.empty") else value

    def _wide(self, node: Node, values: Values) -> Any:
        try:
            return operators.run_wide(node, values, self.wide)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, AssertionError):
            # Not every kernel exists in every dtype.
            return self._native(node, values)

    def _rounded(self, node: Node, value: Any, track: Track) -> Any:
        if track.dither and isinstance(value, Tensor) and node.dtype in LOW_PRECISION:
            scale = 1 - track.dither
            return (value * scale).to(node.dtype).to(value.dtype) / scale
        return operators.as_traced(node, value, self.symbols)

    def _nudged(self, value: Any, track: Track) -> Any:
        """A float32 input moved by a few roundings, so that near ties can flip."""
        if (
            isinstance(value, Tensor)
            and value.dtype == torch.float32
            and value.layout == torch.strided
        ):
            return jittered(value.double(), 2 * torch.finfo(value.dtype).eps, track.dither)
        return value


class Later:
    """A given value that is made only when the replay comes to it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __call__(self) -> Any:
        return self._make()


def _biased(value: Any) -> Any:
    """Every term raised by one float32 rounding of its size: what a sum may lose as it accumulates,
    and all that is left of it where the terms cancel."""
    if not isinstance(value, Tensor) or not value.is_floating_point():
        return value
    wide = value.double()
    return wide + wide.abs().nan_to_num(0, 0) * (torch.finfo(torch.float32).eps / 2)


def _may_communicate(node: Node) -> bool:
    """A user's operator may hide a collective, which the other ranks would never join."""
    return (
        node.kind == Kind.NATIVE
        and not node.op.startswith("aten.")
        and torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
    )


def jittered(tensor: Tensor, size: float, phase: float) -> Tensor:
    """Each element moved by up to `size` of itself. Equal ones stay equal, and whole ones whole."""
    mantissa = torch.frexp(tensor).mantissa
    moved = tensor * (1 + size * torch.sin(mantissa * 1e5 * (1 + phase)))
    return torch.where(tensor.isfinite() & (tensor != tensor.round()), moved, tensor)


def precision_of(joint: Joint, device_type: str) -> int:
    """The code of the narrowest dtype that the graph computes in. TF32 has float16's digits."""
    narrowest = joint.graph.precision()
    if device_type == "cuda" and narrowest == dtype_code(torch.float32):
        ops = {node.op for node in joint.nodes if node.kind == Kind.PRODUCT}
        cudnn: Any = torch.backends.cudnn  # which gains its settings at run time
        convolves = "aten.convolution" in ops and cudnn.conv.fp32_precision == "tf32"
        if convolves or (ops and torch.backends.cuda.matmul.fp32_precision == "tf32"):
            return dtype_code(torch.float16)
    return narrowest


def screening_dtype(joint: Joint) -> torch.dtype:
    """float32 is ample for a half-precision graph; whatever it flags is replayed in float64."""
    half = joint.graph.precision() in map(dtype_code, LOW_PRECISION)
    return torch.float32 if half else torch.float64


class Evidence:
    """Feeds comparisons to a trial in batches, so that a replay's values die young."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._batch: list[tuple[int, tuple[Tensor, ...]]] = []
        self._bytes = 0

    def add(self, tensor: int, actual: Tensor, reference: Any, rounded: Any = None) -> None:
        """`reference` is what `actual` should be, and `rounded` what rounding makes of that."""
        group = (actual, reference) if rounded is None else (actual, reference, rounded)
        if all(comparable(item) and item.shape == actual.shape for item in group):
            self._batch.append((tensor, group))
            self._bytes += reference.numel() * reference.element_size()
            if self._bytes > _BATCH_BYTES:
                self.flush()

    def flush(self) -> None:
        results = compare([group for _, group in self._batch])
        for (tensor, group), result in zip(self._batch, results, strict=True):
            self._trial.offer(tensor, result.stats)
            if len(group) > 2:
                self._trial.widen(tensor, result.other_stats)
        self._batch, self._bytes = [], 0
