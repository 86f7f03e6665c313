"""The `backward` check: compiled gradients against a wide replay from the anchors."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import torch

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.graph import Flag, Kind, Role
from gradsan.core.judge import Comparison, CoverageStatus, Sifting, Verdict
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.blame import blame
from gradsan.pytorch.checks.conclusion import conclude
from gradsan.pytorch.checks.evidence import DITHERS, Evidence, Gradient, ReplayComparison, Round
from gradsan.pytorch.checks.facts import Coverage, Fact, Hazards, Judged, NotJudged, Suspected
from gradsan.pytorch.checks.headroom import SOUND_FLOOR, Observation
from gradsan.pytorch.checks.recording import Subject
from gradsan.pytorch.checks.screen import compare_foreseen
from gradsan.pytorch.internals.inductor import draws_by_four
from gradsan.pytorch.replay.calls import Layer
from gradsan.pytorch.replay.received import Received
from gradsan.pytorch.replay.rounding import Track, consistent_roundings, screening_dtype

# A gradient that is this near to its reference is not wrong by half, whatever a closer look shows.
_NEAR = 0.25
_SEEN_ONCE = "estimated from one call; the next ones did not show it"
_NOT_CONFIRMED = (
    "That happened in one checked call and not in the next ones, so it is not confirmed."
)
_CUT_SHORT = "not every way to round could be tried"
_NOT_SETTLED = "The check could not finish ruling out rounding, so this is not confirmed."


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
    for rounded in consistent_roundings(joint):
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
    subject: Subject, gradients: Sequence[Gradient], whole: Comparison | None
) -> ReplayComparison:
    graph, joint, call = subject
    replayed = ReplayComparison(joint, graph.number, Flag.IN_BACKWARD, call.device)
    if whole is not None:
        replayed.comparison.share_scale(whole)
    for gradient in gradients:
        replayed.add(*gradient)
    return replayed


def _judge(
    subject: Subject,
    gradients: Sequence[Gradient],
    observation: Observation,
    whole: Comparison | None,
) -> Evidence:
    """While a graph's gradients stay below the least bar, their floors need no second look."""
    received, graph = observation.received, subject.graph
    names = [label.name for _, label, _ in gradients]
    glanced = None
    if whole is None and all(name in graph.floors for name in names):
        glanced = _replayed(subject, gradients, whole).settle([_glance(received, observation)])
        if (
            glanced.comparison.judge() == Verdict.PASS
            and Verdict.UNSEEN not in glanced.comparison.verdicts
        ):
            for place, name in enumerate(names):
                glanced.comparison.assume_floor(place, graph.floors[name])
            return dataclasses.replace(glanced, rough=True)
    replayed = _replayed(subject, gradients, whole)
    found = replayed.settle(_rounds(received, observation), glanced)
    floors = {name: found.comparison.floor(place) for place, name in enumerate(names)}
    graph.floors = graph.floors | floors if found.comparison.is_clear else {}
    return found


def _note_zeros(layer: Layer, gradients: Sequence[Gradient], comparison: Comparison) -> None:
    """Only a gradient that is 0 on both sides has no floor."""
    for place, ((_, label, value), verdict) in enumerate(
        zip(gradients, comparison.verdicts, strict=False)
    ):
        if value.numel() and verdict not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE):
            (layer.nonzero if comparison.floor(place) else layer.zeros).add(label)
    layer.zeros -= layer.nonzero


def _check_exactly(
    subject: Subject, gradients: Sequence[Gradient], whole: Comparison | None = None
) -> Evidence:
    """From copies of what the compiled code got. `whole` is a screen that suspects these."""
    graph, joint, call = subject
    observation = Observation(Received(joint, call))
    found = _judge(subject, gradients, observation, whole)
    comparison, verdicts = found.comparison, found.comparison.verdicts[: len(gradients)]
    sound = [
        gradients[place][0]
        for place, verdict in enumerate(verdicts)
        if verdict not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE)
        and comparison.floor(place) < SOUND_FLOOR
    ]
    is_wrong = comparison.judge().is_wrong
    # A failure to rank hazards must not lose the verdict.
    with contextlib.suppress(RuntimeError, LookupError, MemoryError, OutOfTimeError):
        if whole is None or is_wrong:
            graph.hazards = graph.meter.assess(observation, sound, closely=is_wrong)
    return found


def _conclude(subject: Subject, gradients: Sequence[Gradient], found: Evidence) -> Iterator[Fact]:
    graph, _, call = subject
    found.comparison.judge()
    _note_zeros(call.layer, gradients, found.comparison)
    hazards = Hazards(list(graph.hazards.values()), call.step if call.watched else None)
    return conclude("backward", subject, found, hazards, vouches=True)


def _unconfirmed(
    subject: Subject, part: Comparison, seen: dict[int, bool], note: str, sentence: str
) -> Judged:
    """A warning about each of these gradients, which have the figures of a fault."""
    for place in range(len(part.labels)):
        part.declare(place, note, Verdict.WARN)
    cause = blame(subject.graph, "backward", seen)
    return Judged(part, subject.call.step, cause | {"message": f"{cause['message']} {sentence}"})


def _follow_screen(
    subject: Subject, results: Sequence[Gradient], screened: Evidence
) -> Iterator[Fact]:
    call = subject.call
    screening, comparison = call.layer.screening, screened.comparison
    assert screening and call.current and call.current.foreseen
    screen = screening.screen
    sifted = screen.sift(comparison, is_quick=call.current.foreseen.is_small)
    since = screening.since if screening.is_waiting else (call.step, call.optimizer_step)
    screening.since, screening.is_waiting = since, screen.is_waiting
    comparison.judge()
    given = [place for place in sifted[Sifting.ENTER] if results[place][2] is not None]
    seen = {results[place][0]: comparison.verdicts[place].is_wrong for place in given}
    if once := sifted[Sifting.WARN]:
        wrong = seen | {results[place][0]: True for place in once}
        warning = _unconfirmed(subject, comparison.part(once), wrong, _SEEN_ONCE, _NOT_CONFIRMED)
        yield warning._replace(step=since[0], optimizer_step=since[1])
    if suspects := sifted[Sifting.CONFIRM]:
        gradients = [results[place] for place in suspects]
        found = _check_exactly(subject, gradients, comparison)
        later = (place for place in sifted[Sifting.WAIT] if comparison.verdicts[place].is_wrong)
        found.others = seen | {results[place][0]: True for place in later}
        far = [k for k, one in enumerate(found.comparison.verdicts) if one == Verdict.FAULT]
        if found.unsettled and far:
            wrong = found.others | {gradients[place][0]: True for place in far}
            yield _unconfirmed(subject, found.comparison.part(far), wrong, _CUT_SHORT, _NOT_SETTLED)
        yield from _conclude(subject, gradients, found)
        for own, place in enumerate(suspects):
            screen.confirm(place, found.comparison.verdicts[own], found.comparison.floor(own))
        screening.is_waiting = screen.is_waiting
    if given:
        yield from _conclude(subject, [results[place] for place in given], screened.part(given))
    else:
        yield Coverage(True)
    near = [place for place in sifted[Sifting.DOUBT] if comparison.error(place) <= _NEAR]
    yield NotJudged([results[place][1] for place in near], CoverageStatus.JUDGED)
    if waiting := sifted[Sifting.WAIT]:
        yield Suspected(results[max(waiting, key=comparison.error)][1].name)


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
    if call.current.foreseen is None:
        found = _check_exactly(subject, gradients)
        call.layer.overflows += Verdict.INCONCLUSIVE in found.comparison.verdicts[: len(gradients)]
        yield from _conclude(subject, gradients, found)
    else:
        screened = compare_foreseen(joint, call, results)
        screened.comparison.judge()
        call.layer.overflows += Verdict.INCONCLUSIVE in screened.comparison.verdicts
        yield from _follow_screen(subject, results, screened)
