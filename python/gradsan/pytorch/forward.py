"""The `forward` check: each saved value and output against a wide replay from those before it."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gradsan._graph import Flag, Kind, Role
from gradsan._judge import Floor, Label, Trial
from gradsan.pytorch.backward import DITHERS
from gradsan.pytorch.joint import Joint, Node, Symbols
from gradsan.pytorch.replay import UNKNOWN, Evidence, Replay, Track, precision_of, screening_dtype
from gradsan.pytorch.stats import comparable

_KERNELS_WITH_SCRATCH = (Kind.OPAQUE, Kind.ATTENTION, Kind.NATIVE, Kind.SUBGRAPH)
_FILLS_PART = re.compile(r"aten\.(\w*scatter|index_put|index_copy|clone)")


def _aliased(joint: Joint, node: Node) -> Node:
    while node.flags & Flag.VIEW:
        node = joint.nodes[node.inputs[0]]
    return node


def is_computed(joint: Joint, index: int) -> bool:
    """Whether the graph makes this value, and does not merely pass an input on."""
    return not _aliased(joint, joint.nodes[index]).flags & Flag.INPUT


def may_hold_garbage(joint: Joint, index: int | None) -> bool:
    """Whether the value is a `torch.empty`, of which any part or none has been filled."""
    node = None if index is None else joint.nodes[index]
    while node and node.inputs and (node.flags & Flag.VIEW or _FILLS_PART.fullmatch(node.op)):
        node = joint.nodes[node.inputs[0]]
    return node is not None and node.op.startswith("aten.empty")


def _has_defined_contents(joint: Joint, node: Node) -> bool:
    """A kernel's further results may be workspace, padding or unused seeds."""
    node = _aliased(joint, node)
    if node.kind == Kind.ITEM and joint.nodes[node.inputs[0]].kind in _KERNELS_WITH_SCRATCH:
        return bool(node.args[1] == 0)
    return not may_hold_garbage(joint, node.index)


def _rounds_of_evidence(joint: Joint) -> Iterator[tuple[torch.dtype, Track, Collection[int]]]:
    """Each round's dtype, its rounded track, and the values that the reference leaves unrounded."""
    everything = range(len(joint.nodes))
    if screening_dtype(joint) != torch.float64:
        yield screening_dtype(joint), Track(everything), ()
    yield torch.float64, Track(everything), ()
    # A fused reader sees a saved value as it was before it was rounded and stored.
    unrounded = joint.analysis.having(Role.READ_UNROUNDED)
    for dither in (0.0, *DITHERS):
        yield torch.float64, Track(everything, dither), unrounded


def _misses_an_extremum(node: Node, actual: Tensor, track: Track) -> bool:
    """A tie mask marks at least one element for each extremum, however the values were rounded."""
    expected = track.values[node.index]
    extrema = min((track.values[index] for index in node.inputs), key=Tensor.numel)
    counts = [mask.long().sum_to_size(extrema.shape) for mask in (expected, actual)]
    return bool(counts[0].all()) and not bool(counts[1].all())


def check_forward(
    joint: Joint,
    inputs: Mapping[int, Any],
    observed: Mapping[int, tuple[Label, Tensor]],
    symbols: Symbols,
) -> tuple[Trial, dict[int, int], list[str]]:
    """Judges the `observed` nodes. Also returns each one's place in the trial, and obstacles."""
    device = next(iter(observed.values()))[1].device
    trial = Trial(precision_of(joint, device.type), floor=Floor.SIMULATED)
    places = {
        index: trial.add(label, actual.dtype, actual.shape)
        for index, (label, actual) in sorted(observed.items())
        if comparable(actual) and _has_defined_contents(joint, joint.nodes[index])
    }
    obstacles: dict[str, None] = {}
    for round_number, (wide, rounded, unrounded) in enumerate(_rounds_of_evidence(joint)):
        replay = Replay(joint, symbols, wide, backward=False)
        reference, evidence = Track(), Evidence(trial)
        for node in replay.run(inputs, sorted(observed), (reference, rounded)):
            if node.index not in observed:
                continue
            actual, expected = observed[node.index][1], reference.values[node.index]
            place = places.get(node.index)
            if place is not None and expected is not UNKNOWN:
                evidence.add(place, actual, expected, rounded.values[node.index])
                if round_number:
                    evidence.add(place, actual, rounded.values[node.index])
                is_tie_mask = joint.analysis.roles[node.index] & Role.TIE_MASK
                if is_tie_mask and _misses_an_extremum(node, actual, rounded):
                    trial.declare(place, "no element equals the maximum or minimum")
            rounded.values[node.index] = actual
            if node.index not in unrounded or expected is UNKNOWN:
                reference.values[node.index] = actual
        evidence.flush()
        obstacles |= replay.obstacles
        if not trial.judge().is_wrong:
            break
    return trial, places, list(obstacles)
