"""The `backward` check: compiled gradients against a wide replay from the anchors."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.graph import Flag, Kind, Role
from gradsan.core.judge import Comparison, CoverageStatus, Label, Verdict
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.conclusion import conclude
from gradsan.pytorch.checks.evidence import DITHERS, Evidence, ReplayComparison, Round
from gradsan.pytorch.checks.facts import Coverage, Fact, Hazards, NotJudged
from gradsan.pytorch.checks.headroom import Observation
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.internals.inductor import draws_by_four
from gradsan.pytorch.replay.calls import Call, Layer
from gradsan.pytorch.replay.received import Received
from gradsan.pytorch.replay.rounding import Track, screening_dtype

# A gradient whose floor is wider than this is too noisy to measure a hazard on.
_SOUND_FLOOR = 0.05

_Gradient = tuple[int, Label, Tensor]  # with its node


def _consistent_roundings(joint: Joint) -> list[set[int]]:
    """Ways in which both passes may round the forward values that backward uses, besides none."""
    forward = joint.flagged(Flag.IN_FORWARD)
    stored = [forward & joint.flagged(flag) for flag in (Flag.STORED_FORWARD, Flag.STORED_BACKWARD)]
    casts = {index for index in forward if joint.nodes[index].kind == Kind.CAST}
    ways = [forward, *stored, casts, *(casts | nodes for nodes in stored)]
    return [way for place, way in enumerate(ways) if way and way not in ways[:place]]


def _rounds(received: Received, observation: Observation) -> Iterator[Round]:
    """The first round settles a healthy graph. Each later one can only excuse an error."""
    joint, wide = received.joint, torch.float64
    noisy = joint.analysis.having(Role.IN_FLOOR)

    def round_of(dtype: torch.dtype, tracks: Sequence[Track], *pair: int | None) -> Round:
        rounding = received.rounding(dtype, tracks)
        return Round(rounding, [(pair[0] or 0, pair[1])], lambda _: (received.given, ()))

    first = round_of(screening_dtype(joint), [Track(), Track(noisy)], 0, 1)
    first.extras, first.observe = observation.roots, observation.start
    yield first
    if screening_dtype(joint) != wide:
        yield round_of(wide, [Track(), Track(noisy)], 0, 1)
    if saved := {index: received.saved[index] for index in joint.analysis.having(Role.DERIVED)}:
        # A statistic that moves by a rounding flips a recomputed ReLU at its kink. That is noise.
        yield round_of(wide, [Track(overrides=saved), Track(masks_from=0)], 1, None)
    for rounded in _consistent_roundings(joint):
        yield round_of(wide, [Track(rounded - noisy)], 0, None)
    for dither in DITHERS:
        yield round_of(wide, [Track(), Track(noisy, dither)], 0, 1)
    kinds = (joint.nodes[index].kind for index in joint.flagged(Flag.IN_BACKWARD))
    if Kind.SEEDED in kinds and draws_by_four(received.device):
        raise ObstacleError("a replay may draw other numbers from a seed than the compiled kernel")


def _glance(received: Received, observation: Observation) -> Round:
    """Products run in their own dtype, and no floor is sampled. It can pass, but never accuse."""
    rounding = received.rounding(screening_dtype(received.joint), [Track(received.joint.products)])
    return Round(
        rounding, [(0, None)], lambda _: (received.given, ()), observation.roots, observation.start
    )


def _replayed(
    graph: Recording, joint: Joint, call: Call, gradients: Sequence[_Gradient]
) -> ReplayComparison:
    replayed = ReplayComparison(joint, graph.number, Flag.IN_BACKWARD, call.device)
    for gradient in gradients:
        replayed.add(*gradient)
    return replayed


def _judge(
    graph: Recording, call: Call, gradients: Sequence[_Gradient], observation: Observation
) -> Evidence:
    """While a graph's gradients stay below the least bar, their floors need no second look."""
    received, joint = observation.received, observation.received.joint
    names = [label.name for _, label, _ in gradients]
    glanced = None
    if all(name in graph.floors for name in names):
        glanced = _replayed(graph, joint, call, gradients).settle([_glance(received, observation)])
        if (
            glanced.comparison.judge() == Verdict.PASS
            and Verdict.UNSEEN not in glanced.comparison.verdicts
        ):
            for place, name in enumerate(names):
                glanced.comparison.assume_floor(place, graph.floors[name])
            return dataclasses.replace(glanced, rough=True)
    replayed = _replayed(graph, joint, call, gradients)
    found = replayed.settle(_rounds(received, observation), glanced)
    floors = {name: found.comparison.floor(place) for place, name in enumerate(names)}
    graph.floors = graph.floors | floors if found.comparison.is_clear else {}
    return found


def _note_zeros(layer: Layer, gradients: Sequence[_Gradient], comparison: Comparison) -> None:
    """Only a gradient that is 0 on both sides has no floor."""
    for place, ((_, label, value), verdict) in enumerate(
        zip(gradients, comparison.verdicts, strict=False)
    ):
        if value.numel() and verdict not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE):
            (layer.nonzero if comparison.floor(place) else layer.zeros).add(label)
    layer.zeros -= layer.nonzero


def check_backward(subject: Subject) -> Iterator[Fact]:
    """Judges each gradient, and brings the graph's hazards up to date."""
    graph, joint, call = subject
    assert call.current is not None
    results = [
        (node, graph.input_label(call.labels, source), call.current.results[place])
        for place, node, source in joint.gradients
    ]
    gradients = [one for one in results if one[2] is not None and dtype_code(one[2].dtype) >= 0]
    # PyTorch may prune a gradient that nothing asks for.
    yield NotJudged([label for _, label, value in results if value is None], CoverageStatus.JUDGED)
    if not gradients:
        yield Coverage(True, "it has no gradient")
        return
    graph.gradient_nodes |= {label.name: node for node, label, _ in gradients}
    observation = Observation(Received(joint, call))
    found = _judge(graph, call, gradients, observation)
    comparison, verdicts = found.comparison, found.comparison.verdicts[: len(gradients)]
    call.layer.overflows += Verdict.INCONCLUSIVE in verdicts
    _note_zeros(call.layer, gradients, comparison)
    sound = [
        gradients[place][0]
        for place, verdict in enumerate(verdicts)
        if verdict not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE)
        and comparison.floor(place) < _SOUND_FLOOR
    ]
    # A failure to rank hazards must not lose the verdict.
    with contextlib.suppress(RuntimeError, LookupError, MemoryError, OutOfTimeError):
        graph.hazards = graph.meter.assess(observation, sound, closely=comparison.judge().is_wrong)
    hazards = Hazards(list(graph.hazards.values()), call.step if call.watched else None)
    yield from conclude("backward", subject, found, hazards, vouches=True)
