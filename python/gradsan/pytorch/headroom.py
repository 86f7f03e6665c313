"""Measures, on live tensors, how near each split-rounding hazard is to being a fault."""

import math
from collections.abc import Sequence

from torch import Tensor

from gradsan import _judge
from gradsan._graph import SPLIT_ROUNDING, Flag, Hazard, Role
from gradsan._judge import Entry, Exposure
from gradsan.pytorch.backward import BackwardCall
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.replay import Track, screening_dtype
from gradsan.pytorch.stats import comparable, compare
from gradsan.pytorch.tensors import contents

_SAMPLE = 4096
_LARGEST_SEARCHED = 1 << 20
# A few of the largest elements of each row carry most of a softmax's weight.
_DOMINANT_IN_A_ROW = 4
# A saved statistic this close to the derived one was taken from the same numbers.
_FLOAT32_NOISE = 3e-6


def _sample(joint: Joint, hazard: Hazard, value: Tensor) -> list[float]:
    """Elements of the value that stand for those which decide its statistic."""
    flat = value.flatten()
    if hazard.exponential:
        row = max(
            joint.nodes[hazard.node].elements // max(joint.nodes[hazard.forward].elements, 1), 1
        )
        flat = flat[:_LARGEST_SEARCHED]
        flat = flat.topk(min(len(flat), math.ceil(len(flat) * _DOMINANT_IN_A_ROW / row))).values
    return flat[:: len(flat) // _SAMPLE * 2 + 1].tolist()


def _observe(call: BackwardCall, splits: Sequence[Hazard]) -> dict[int, Exposure]:
    """The exposure of each value that the two passes really saw at different precisions."""
    joint, track = call.joint, Track()
    statistics = joint.analysis.having(Role.DERIVED)
    by_node = {hazard.node: hazard for hazard in splits}
    pairs: dict[int, tuple[Tensor, Tensor]] = {}
    exposures: dict[int, Exposure] = {}
    for index in call.replay(screening_dtype(joint), [*statistics, *by_node], [track])[1]:
        value = track.values[index]
        if comparable(value) and index in statistics:
            pairs[index] = (contents(call.inputs[index]), value)
        elif comparable(value):
            hazard = by_node[index]
            sample = _sample(joint, hazard, value)
            dtype = joint.nodes[index].dtype
            exposures[index] = _judge.measure_exposure(dtype, sample, hazard.exponential)
    results = zip(pairs, compare(list(pairs.values())), strict=True)
    split = joint.analysis.sources_of([i for i, r in results if r.stats.error > _FLOAT32_NOISE])
    split |= joint.flagged(Flag.STORED_BACKWARD)
    return {index: exposure for index, exposure in exposures.items() if index in split}


def _errors(call: BackwardCall, values: Sequence[int], gradients: Sequence[int]) -> list[float]:
    """For each value: the worst gradient's error if its statistics are taken as they were saved."""
    statistics = map(call.joint.analysis.statistics_of, values)
    tracks = [Track(), *(Track(overrides={i: call.inputs[i] for i in own}) for own in statistics)]
    worst = [0.0] * len(values)
    for index in call.replay(screening_dtype(call.joint), gradients, tracks)[1]:
        reference, *others = (track.values[index] for track in tracks)
        changed = [k for k, other in enumerate(others) if other is not reference]
        results = compare([(others[k], reference) for k in changed])
        for k, result in zip(changed, results, strict=True):
            worst[k] = max(worst[k], result.stats.error)
    return worst


def assess_hazards(call: BackwardCall, gradients: Sequence[int], most: int) -> dict[int, Entry]:
    """The graph's hazards by their number, less those that this call shows are not there.

    The `most` riskiest splits get figures, from their effect on `gradients`.
    """
    analysis = call.joint.analysis
    splits = [hazard for hazard in analysis.hazards if hazard.mechanism == SPLIT_ROUNDING]
    exposures = _observe(call, splits) if splits else {}
    riskiest = sorted(exposures, key=lambda index: -exposures[index].risk)[:most]
    errors = (
        dict(zip(riskiest, _errors(call, riskiest, gradients), strict=True)) if riskiest else {}
    )
    entries: dict[int, Entry] = {}
    for number, (hazard, entry) in enumerate(
        zip(analysis.hazards, analysis.descriptions, strict=True)
    ):
        if hazard.mechanism != SPLIT_ROUNDING:
            entries[number] = entry
        elif hazard.node in errors:
            dtype = call.joint.nodes[hazard.node].dtype
            entries[number] = entry | _judge.headroom(
                dtype, exposures[hazard.node], errors[hazard.node]
            )
        elif hazard.node in exposures:
            entries[number] = entry
    return entries
