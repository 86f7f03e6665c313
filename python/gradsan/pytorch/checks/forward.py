"""The `forward` check: each saved value and output against a wide replay from those before it."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.graph import Flag, Kind, Role
from gradsan.core.judge import Label
from gradsan.core.memory import Room
from gradsan.pytorch.checks.conclusion import conclude
from gradsan.pytorch.checks.evidence import DITHERS, ReplayComparison, Round
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, resolve
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.replay.replay import Piece
from gradsan.pytorch.replay.rounding import Rounding, Track, screening_dtype
from gradsan.pytorch.tensors.stats import comparable

_KERNELS_WITH_SCRATCH = (Kind.OPAQUE, Kind.ATTENTION, Kind.NATIVE, Kind.SUBGRAPH)


def _aliased(joint: Joint, node: Node) -> Node:
    while node.flags & Flag.VIEW:
        node = joint.nodes[node.inputs[0]]
    return node


def _is_input(joint: Joint, index: int) -> bool:
    return bool(_aliased(joint, joint.nodes[index]).flags & Flag.INPUT)


def _has_defined_contents(joint: Joint, node: Node) -> bool:
    """A kernel's further results may be workspace, padding or unused seeds."""
    node = _aliased(joint, node)
    if node.kind == Kind.ITEM and joint.nodes[node.inputs[0]].kind in _KERNELS_WITH_SCRATCH:
        return bool(node.args[1] == 0)
    return not joint.may_hold_garbage(node.index)


def _observed(joint: Joint, inputs: Mapping[int, Any], results: Sequence[Any]) -> dict[int, Tensor]:
    """The results that are more than an input passed on, and the inputs that were written to."""
    values = {
        index: value
        for index, value in zip(joint.forward_outputs, results, strict=True)
        if index is not None and isinstance(value, Tensor) and not _is_input(joint, index)
    }
    for node in joint.mutations:
        if node.flags & Flag.IN_FORWARD and node.inputs[0] in inputs:
            values[node.index] = inputs[node.inputs[0]]
    rows = joint.rows_in(values).items()
    return values | {index: row for index, row in rows if not _is_input(joint, index)}


def _label(graph: Recording, call: Call, node: Node) -> Label:
    if node.kind == Kind.MUTATION:
        name = graph.input_label(call.labels, node.inputs[0]).name
        return Label(f"{name} (after the step)", "state", internal=True)
    kind = "saved" if node.flags & Flag.SAVED else "output"
    return Label(f"{node.name} ({kind}, graph {graph.number})", kind, internal=True)


class _TieMasks:
    """A tie mask marks at least one element for each extremum, however the values were rounded."""

    def __init__(self, joint: Joint, call: Call, replayed: ReplayComparison) -> None:
        self._joint, self._symbols, self._comparison = joint, call.symbols, replayed.comparison
        self.masks: dict[
            int, tuple[int, Tensor]
        ] = {}  # each one's place in the comparison, and value

    def _marks(self, node: Node, mask: Tensor) -> Tensor:
        """For each extremum, whether the mask marks an element. Its axes are the mask's."""
        extrema = min((self._joint.nodes[i] for i in node.inputs), key=lambda one: one.elements)
        shape = [1] * (mask.dim() - len(extrema.shape))
        shape += [resolve(size, self._symbols) for size in extrema.shape]
        return mask.any([axis for axis, size in enumerate(shape) if size == 1], keepdim=True)

    def start(self, _: Room) -> Callable[[Piece | None], None]:
        found: dict[int, tuple[Tensor, Tensor]] = {}

        def observe(piece: Piece | None) -> None:
            if piece is None:
                for index, (expected, actual) in found.items():
                    if expected.all() and not actual.all():
                        note = "no element equals the maximum or minimum"
                        self._comparison.declare(self.masks[index][0], note)
            elif (node := piece.node).index in self.masks and comparable(piece.values[-1]):
                if node.index not in found:
                    actual = self._marks(node, self.masks[node.index][1])
                    found[node.index] = (torch.zeros_like(actual), actual)
                expected = found[node.index][0]
                axes = zip(piece.box or (), expected.shape, strict=False)
                part = expected[tuple(axis if size > 1 else slice(None) for axis, size in axes)]
                part |= self._marks(node, piece.values[-1]).to(part.device)

        return observe


def _rounds(
    joint: Joint, call: Call, observed: Mapping[int, Tensor], ties: _TieMasks
) -> Iterator[Round]:
    """Each value starts from the observed ones before it, so that errors do not add up."""
    assert call.current is not None
    inputs, tape = call.current.inputs | call.overwritten, call.current.tape
    everything, screening = range(len(joint.nodes)), screening_dtype(joint)

    def given(unrounded: Collection[int], roots: Sequence[int]) -> Any:
        anchors = {index: value for index, value in observed.items() if index not in unrounded}
        return inputs | anchors, [index for index in roots if index in anchors]

    def round_of(wide: torch.dtype, tracks: Sequence[Track], pairs: Any) -> Round:
        rounding = Rounding(joint, call.symbols, wide, tracks, tape=tape)
        start = functools.partial(given, tracks[-1].overrides)
        return Round(rounding, pairs, start, observe=ties.start if ties.masks else None)

    # No floor is needed to pass what lies within the least bar, as nearly every value does.
    # Products run in their own dtype, as in the compiled code, which is quick and takes less room.
    if not ties.masks:
        yield round_of(screening, [Track(joint.products)], [(0, None)])
    yield round_of(screening, [Track(), Track(everything)], [(0, 1)])
    both = [(0, 1), (1, None)]
    if screening != torch.float64:
        yield round_of(torch.float64, [Track(), Track(everything)], both)
    # A fused reader sees a saved value as it was before it was rounded and stored.
    unrounded = joint.analysis.having(Role.READ_UNROUNDED)
    stored = {index: value for index, value in observed.items() if index in unrounded}
    for dither in (0.0, *DITHERS):
        yield round_of(torch.float64, [Track(), Track(everything, dither, stored)], both)


def check_forward(subject: Subject) -> Iterator[Fact]:
    graph, joint, call = subject
    assert call.current is not None
    observed = _observed(joint, call.current.inputs, call.current.results)
    replayed = ReplayComparison(joint, graph.number, Flag.IN_FORWARD, call.device)
    ties = _TieMasks(joint, call, replayed)
    for index, actual in sorted(observed.items()):
        node = joint.nodes[index]
        if comparable(actual) and _has_defined_contents(joint, node):
            place = replayed.add(index, _label(graph, call, node), actual)
            if joint.analysis.roles[index] & Role.TIE_MASK:
                ties.masks[index] = (place, actual)
    return conclude("forward", subject, replayed.settle(_rounds(joint, call, observed, ties)))
