"""The `backward` check: compiled gradients against a wide replay from the anchors."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradsan._graph import Flag, Kind, Role
from gradsan._judge import Verdict
from gradsan._shield import OutOfTimeError
from gradsan._stats import dtype_code
from gradsan.pytorch.calls import Call
from gradsan.pytorch.evidence import DITHERS, Facts, Hearing, Round
from gradsan.pytorch.headroom import Observation
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.received import Received
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.rounding import Track, screening_dtype

# A gradient whose floor is wider than this is too noisy to measure a hazard on.
_SOUND_FLOOR = 0.05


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


def check_backward(graph: Recording, joint: Joint, call: Call) -> Facts:
    """Judges each gradient, and brings the graph's hazards up to date."""
    assert call.current is not None
    hearing = Hearing(joint, graph.number, Flag.IN_BACKWARD, call.device)
    results = zip(joint.backward_outputs, joint.gradient_of, call.current.results, strict=True)
    places = {}
    for node, source, value in results:
        known = isinstance(value, Tensor) and dtype_code(value.dtype) >= 0
        if node is not None and source is not None and known:
            label = graph.input_label(call, source)
            places[hearing.add(node, label, value)] = graph.gradient_nodes[label.name] = node
    if not places:
        return hearing.facts
    received = Received(joint, call)
    observation = Observation(received)
    facts, trial = hearing.settle(_rounds(received, observation)), hearing.trial
    graph.overflowed = any(trial.verdicts[place] == Verdict.INCONCLUSIVE for place in places)
    sound = [
        node
        for place, node in places.items()
        if trial.verdicts[place] not in (Verdict.UNSEEN, Verdict.INCONCLUSIVE)
        and trial.floor(place) < _SOUND_FLOOR
    ]
    # A failure to rank hazards must not lose the verdict.
    with contextlib.suppress(RuntimeError, LookupError, MemoryError, OutOfTimeError):
        graph.hazards = graph.meter.assess(observation, sound, closely=trial.judge().is_wrong)
    return facts
