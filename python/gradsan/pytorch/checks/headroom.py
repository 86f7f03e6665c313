"""Measures, on live tensors, how near each split-rounding hazard is to being a fault."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gradsan.core import judge
from gradsan.core.graph import SPLIT_ROUNDING, Flag, Hazard, Role
from gradsan.core.judge import Exposure, Probe
from gradsan.core.memory import Room
from gradsan.core.native import Entry, array
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.evidence import Tally
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.replay.received import Received
from gradsan.pytorch.replay.replay import Piece
from gradsan.pytorch.replay.rounding import Track, screening_dtype
from gradsan.pytorch.tensors.room import within_room
from gradsan.pytorch.tensors.snapshots import Snapshot, contents
from gradsan.pytorch.tensors.stats import comparable

# A gradient whose floor is wider than this is too noisy to measure a hazard on.
SOUND_FLOOR = 0.05

_SAMPLE = 4096
_LARGEST_SEARCHED = 1 << 20
# A saved statistic this close to the derived one was taken from the same numbers.
_FLOAT32_NOISE = 3e-6
# A hazard that has figures keeps its place until another is this many times as risky.
_LOYALTY = 2.0
# Beside a job's saved tensors, a split is measured on so many of the first gradients that it
# reaches, which have at most so many elements if there are such.
_NEAREST, _SMALL = 4, 1 << 20


def _sample(joint: Joint, hazard: Hazard, value: Tensor) -> Tensor:
    """Elements like those which decide the statistic: in a softmax, each row's largest."""
    while value.numel() > _LARGEST_SEARCHED and not value.is_contiguous() and value.dim() > 1:
        value = value[: len(value) // 2] if len(value) > 1 else value[0]
    flat = value.flatten()
    if hazard.exponential:
        rows = joint.nodes[hazard.forward].elements / max(joint.nodes[hazard.node].elements, 1)
        flat = flat[:_LARGEST_SEARCHED]
        flat = flat.topk(min(len(flat), math.ceil(len(flat) * rows))).values
    return flat[:: len(flat) // _SAMPLE * 2 + 1].clone()


def _part(value: Any, piece: Piece) -> Any:
    return value.window(piece.box) if piece.box and type(value) is Snapshot else contents(value)


class Observation:
    """What the backward check's first replay shows of the hazards, on its way."""

    def __init__(self, received: Received) -> None:
        self.received, analysis = received, received.joint.analysis
        # A statistic that is not centred grows with its value, so their ratio never drifts.
        self.splits = {
            h.node: h for h in analysis.hazards if h.mechanism == SPLIT_ROUNDING and h.centred
        }
        self._statistics = analysis.having(Role.DERIVED) if self.splits else set()
        self.roots = sorted({*self._statistics, *self.splits})
        self.samples: dict[int, Tensor] = {}
        self.gaps: dict[int, float] = {}  # of each saved statistic that differs from the derived

    def start(self, room: Room) -> Callable[[Piece | None], None]:
        tally, saved = Tally(room), self.received.saved
        self.samples = {}

        def observe(piece: Piece | None) -> None:
            if piece is None:
                totals = tally.totals().items()
                self.gaps = {i: s.distance for i, (s,) in totals if s.error > _FLOAT32_NOISE}
                return
            index, value = piece.node.index, piece.values[0]
            if index in self._statistics:
                tally.add(index, saved[index].shape, piece.box, [_part(saved[index], piece), value])
            elif index in self.splits and index not in self.samples and comparable(value):
                self.samples[index] = _sample(self.received.joint, self.splits[index], value)

        return observe

    def exposures(self) -> dict[int, Exposure]:
        """Of each value that the two passes really saw at different precisions."""
        joint = self.received.joint
        split = joint.analysis.sources_of(self.gaps) | joint.flagged(Flag.STORED_BACKWARD)
        samples = {k: one.cpu().double() for k, one in self.samples.items() if k in split}
        return {
            index: judge.measure_exposure(
                joint.nodes[index].dtype, one.data_ptr(), len(one), self.splits[index].exponential
            )
            for index, one in samples.items()
        }


def _noisy_statistics(received: Received, value: int, noise: float) -> dict[int, Any]:
    """The statistics of a value that is off by uniform noise of this root mean square."""
    joint, tracks = received.joint, [Track(noise={value: noise})]
    statistics = sorted(joint.analysis.statistics_of(value))

    def replay(room: Room) -> dict[int, Any]:
        pieces = received.replay(screening_dtype(joint), tracks, statistics, room, whole=True)
        return {piece.node.index: piece.values[0].to(received.device) for piece in pieces}

    return within_room(received.device, replay)


class _Gauge(NamedTuple):
    """The gradients on which splits are measured, and the nodes that may round on the way."""

    gradients: Sequence[int]
    rounded: Collection[int] = ()


def _nearest(joint: Joint, splits: Iterable[int], gradients: Sequence[int]) -> _Gauge:
    """What no split reaches is the same on every track, so its rounding does no harm."""
    reached = {one for index in splits for one in joint.analysis.statistics_of(index)}
    for node in joint.nodes:
        if node.flags & Flag.IN_BACKWARD and not reached.isdisjoint(node.inputs):
            reached.add(node.index)
    ranked = sorted(reached.intersection(gradients), key=joint.turns.__getitem__)
    small = [index for index in ranked if joint.nodes[index].elements <= _SMALL]
    return _Gauge(small[:_NEAREST] or ranked[:1], joint.analysis.having(Role.IN_FLOOR) - reached)


def _errors(
    received: Received, statistics: Sequence[Mapping[int, Any]], gauge: _Gauge
) -> list[float]:
    """For each set of statistics: the worst gradient's error if backward uses those."""
    gradients, rounded = gauge
    tracks = [Track(rounded), *(Track(rounded, overrides=own, masks_from=0) for own in statistics)]

    def replay(room: Room) -> list[float]:
        tally, worst = Tally(room), [0.0] * len(statistics)
        roots = sorted(set(gradients))
        for piece in received.replay(screening_dtype(received.joint), tracks, roots, tally.left):
            exact, *others = piece.values
            for place, value in enumerate(others):
                if piece.box or value is not exact:
                    # The place of the largest error is of no use here, so any shape will do.
                    shape = [axis.stop for axis in piece.box or ()]
                    tally.add((place, piece.node.index), shape, piece.box, [value, exact])
        for (place, _), (stats,) in tally.totals().items():
            worst[place] = max(worst[place], stats.error)
        return worst

    return within_room(received.device, replay)


class HazardMeter:
    """Assesses the hazards of one graph, call after call."""

    def __init__(self, most: int = 0) -> None:
        self.most = most  # how many of the riskiest splits get figures
        # A value's sensitivity to noise changes slowly, and costs two replays.
        self._probes: dict[int, list[Probe]] = {}
        # At the latest replay for each split: the gap in its statistics, and the error from that.
        self._latest: dict[int, Probe] = {}

    def assess(
        self,
        observation: Observation,
        gradients: Sequence[int],
        *,
        closely: bool,
        frugally: bool = False,
    ) -> dict[int, Entry]:
        """The graph's hazards by their number, less those that this call shows are not there.

        Figures come from the effect on `gradients` or, `frugally`, on a few of them. Unless
        `closely`, a slight one is estimated.
        """
        analysis, exposures = observation.received.joint.analysis, observation.exposures()

        def risk(index: int) -> float:
            loyalty = _LOYALTY if index in self._probes else 1
            return float(loyalty * exposures[index].noise / exposures[index].first_probe)

        felt = [index for index, exposure in exposures.items() if exposure.first_probe > 0]
        chosen = {index: exposures[index] for index in sorted(felt, key=risk)[::-1][: self.most]}
        figures: dict[int, Entry] = {}
        if chosen:
            joint = observation.received.joint
            gauge = _nearest(joint, chosen, gradients) if frugally else _Gauge(gradients)
            figures = self._measure(observation, chosen, gauge, closely)
        hazards = {}
        for number, hazard in enumerate(analysis.hazards):
            if not (hazard.mechanism == SPLIT_ROUNDING and hazard.centred):
                hazards[number] = analysis.descriptions[number]
            elif hazard.node in exposures:
                hazards[number] = analysis.descriptions[number] | figures.get(hazard.node, {})
        return hazards

    def _measure(
        self,
        observation: Observation,
        exposures: Mapping[int, Exposure],
        gauge: _Gauge,
        closely: bool,
    ) -> dict[int, Entry]:
        received, joint = observation.received, observation.received.joint
        if new := [index for index in exposures if index not in self._probes]:
            first = _probe(received, {i: exposures[i].first_probe for i in new}, gauge)
            second = _probe(received, {i: judge.second_probe(first[i]) for i in new}, gauge)
            self._probes |= {index: [first[index], second[index]] for index in new}
        statistics = {index: joint.analysis.statistics_of(index) for index in exposures}
        gaps = {
            index: math.hypot(*(observation.gaps.get(one, 0) for one in own))
            for index, own in statistics.items()
        }
        errors = {i: judge.estimate_error(self._latest.get(i, Probe()), gaps[i]) for i in gaps}
        if due := [index for index, error in errors.items() if closely or math.isnan(error)]:
            saved = [{one: received.saved[one] for one in statistics[index]} for index in due]
            errors.update(zip(due, _errors(received, saved, gauge), strict=True))
            self._latest |= {index: Probe(gaps[index], errors[index]) for index in due}
        figures = {}
        for index, own in exposures.items():
            code, probes = dtype_code(joint.nodes[index].dtype), array(Probe, self._probes[index])
            error = errors[index]
            figures[index] = {"error": error} | judge.headroom(code, own, error, probes)
        return figures


def _probe(received: Received, noises: Mapping[int, float], gauge: _Gauge) -> dict[int, Probe]:
    statistics = [_noisy_statistics(received, index, noise) for index, noise in noises.items()]
    errors = zip(noises.items(), _errors(received, statistics, gauge), strict=True)
    return {index: Probe(noise, error) for (index, noise), error in errors}
