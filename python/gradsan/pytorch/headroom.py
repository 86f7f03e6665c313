"""Measures, on live tensors, how near each split-rounding hazard is to being a fault."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan import _judge
from gradsan._graph import SPLIT_ROUNDING, Flag, Hazard, Role
from gradsan._judge import Entry, Exposure, Probe
from gradsan.pytorch.backward import BackwardCall
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.replay import Track, screening_dtype
from gradsan.pytorch.stats import comparable, compare
from gradsan.pytorch.tensors import contents

_SAMPLE = 4096
_LARGEST_SEARCHED = 1 << 20
# A saved statistic this close to the derived one was taken from the same numbers.
_FLOAT32_NOISE = 3e-6


def _sample(joint: Joint, hazard: Hazard, value: Tensor) -> list[float]:
    """Elements like those which decide the statistic: in a softmax, each row's largest."""
    flat = value.flatten()
    if hazard.exponential:
        rows = joint.nodes[hazard.forward].elements / max(joint.nodes[hazard.node].elements, 1)
        flat = flat[:_LARGEST_SEARCHED]
        flat = flat.topk(min(len(flat), math.ceil(len(flat) * rows))).values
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


def _noisy_statistics(call: BackwardCall, value: int, noise: float) -> dict[int, Any]:
    """The statistics of a value that is off by uniform noise of this root mean square."""
    track, statistics = Track(), call.joint.analysis.statistics_of(value)
    found = {}
    for index in call.replay(screening_dtype(call.joint), [value, *statistics], [track])[1]:
        exact = track.values[index]
        if index == value:
            generator = torch.Generator(exact.device).manual_seed(0)
            uniform = torch.rand(exact.shape, generator=generator, device=exact.device) - 0.5
            track.values[index] = exact + uniform * (noise * math.sqrt(12))
        else:
            found[index] = exact
    return found


def _errors(
    call: BackwardCall, statistics: Sequence[Mapping[int, Any]], gradients: Sequence[int]
) -> list[float]:
    """For each set of statistics: the worst gradient's error if backward uses those."""
    reference = Track()
    tracks = [Track(overrides=own, masks_from=reference) for own in statistics]
    worst = [0.0] * len(tracks)
    for index in call.replay(screening_dtype(call.joint), gradients, [reference, *tracks])[1]:
        exact = reference.values[index]
        changed = [k for k, track in enumerate(tracks) if track.values[index] is not exact]
        results = compare([(tracks[k].values[index], exact) for k in changed])
        for k, result in zip(changed, results, strict=True):
            worst[k] = max(worst[k], result.stats.error)
    return worst


class HazardMeter:
    """Assesses the hazards of one graph, call after call."""

    def __init__(self) -> None:
        # A value's sensitivity to noise changes slowly, and costs two replays.
        self._probes: dict[int, list[Probe]] = {}

    def assess(self, call: BackwardCall, gradients: Sequence[int], most: int) -> dict[int, Entry]:
        """The graph's hazards by their number, less those that this call shows are not there.

        The `most` riskiest splits get figures, from their effect on `gradients`.
        """
        analysis = call.joint.analysis
        # A statistic that is not centred grows with its value, so their ratio never drifts.
        splits = [h for h in analysis.hazards if h.mechanism == SPLIT_ROUNDING and h.centred]
        exposures = _observe(call, splits) if splits else {}
        felt = [index for index, exposure in exposures.items() if exposure.first_probe > 0]
        felt.sort(key=lambda index: -exposures[index].noise / exposures[index].first_probe)
        figures = self._measure(call, {i: exposures[i] for i in felt[:most]}, gradients)
        absent = {hazard.node for hazard in splits} - set(exposures)
        return {
            number: entry | (figures.get(hazard.node, {}) if hazard in splits else {})
            for number, (hazard, entry) in enumerate(
                zip(analysis.hazards, analysis.descriptions, strict=True)
            )
            if not (hazard in splits and hazard.node in absent)
        }

    def _measure(
        self, call: BackwardCall, exposures: Mapping[int, Exposure], gradients: Sequence[int]
    ) -> dict[int, Entry]:
        if not exposures:
            return {}
        if new := [index for index in exposures if index not in self._probes]:
            first = self._probe(call, {i: exposures[i].first_probe for i in new}, gradients)
            second = self._probe(call, {i: _judge.second_probe(first[i]) for i in new}, gradients)
            self._probes |= {index: [first[index], second[index]] for index in new}
        statistics = map(call.joint.analysis.statistics_of, exposures)
        errors = _errors(call, [{i: call.inputs[i] for i in own} for own in statistics], gradients)
        nodes = call.joint.nodes
        return {
            index: _judge.headroom(nodes[index].dtype, exposure, error, self._probes[index])
            for (index, exposure), error in zip(exposures.items(), errors, strict=True)
        }

    def _probe(
        self, call: BackwardCall, noises: Mapping[int, float], gradients: Sequence[int]
    ) -> dict[int, Probe]:
        statistics = [_noisy_statistics(call, index, noise) for index, noise in noises.items()]
        errors = zip(noises.items(), _errors(call, statistics, gradients), strict=True)
        return {index: Probe(noise, error) for (index, noise), error in errors}
