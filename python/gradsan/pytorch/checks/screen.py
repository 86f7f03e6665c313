"""Replays a backward graph before its compiled code runs, on the saved tensors where they lie.

Only projections of the gradients are kept. src/judge/screen.h says what follows from them.
"""

import contextlib
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.graph import Flag, Role
from gradsan.core.judge import Comparison, Floor, Look, Screen
from gradsan.core.memory import Room
from gradsan.core.plan import Box
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.checks.evidence import Evidence, Gradient, share_for_waiting
from gradsan.pytorch.checks.headroom import SOUND_FLOOR, Observation
from gradsan.pytorch.checks.recording import Subject
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Symbols, resolve
from gradsan.pytorch.replay.calls import Call, Foreseen, Screening
from gradsan.pytorch.replay.planning import NoRoomError
from gradsan.pytorch.replay.received import Received
from gradsan.pytorch.replay.replay import Piece
from gradsan.pytorch.replay.rounding import (
    Track,
    consistent_roundings,
    precision_of,
    screening_dtype,
)
from gradsan.pytorch.replay.terms import WIDE_RANGE, Term, terms_of
from gradsan.pytorch.tensors.projections import Basis, Projections, can_project
from gradsan.pytorch.tensors.room import room_on, within_room

# Up to so many bytes of saved tensors and gradients, the exact check is quick enough to be made a
# few times; and as often as a screen.
_SMALL_BYTES, _TINY_BYTES = 1 << 28, 1 << 25
# Errors below the first are alike. A reference that is nearer by the second fits better.
_EQUAL, _MUCH_NEARER = 1e-4, 1.5
# A replay that few looks need may cost this many times as much as one that all do.
_RARER = 4
_MORE_ROOM = 1.25  # is needed for another try


def is_small(joint: Joint, copied: int, *, is_periodic: bool) -> bool:
    gradients = (joint.nodes[index] for _, index, _ in joint.gradients)
    own = sum([node.elements * node.dtype.itemsize for node in gradients if node.dtype])
    most = min(_SMALL_BYTES, _TINY_BYTES) if is_periodic else _SMALL_BYTES
    return own + copied <= most


def screening_of(joint: Joint, call: Call) -> Screening | None:
    """None if the pass cannot be replayed beforehand, as when it needs a collective's results."""
    layer = call.layer
    if layer.screening is None or layer.screening.joint is not joint:
        screen = Screen(len(joint.gradients), joint.precision not in map(dtype_code, WIDE_RANGE))
        is_taped = [node for node in joint.taped if node.flags & Flag.IN_BACKWARD]
        layer.screening = Screening(joint, screen, is_possible=not is_taped)
    return layer.screening if layer.screening.is_possible and joint.gradients else None


def _as_gradient(piece: Piece, term: Term, symbols: Symbols) -> tuple[Any, Box | None, Tensor]:
    """The shape of the term's gradient, the piece's box in that, and the piece with those axes."""
    node, (value,), box, _ = piece
    if not can_project(value):
        raise ObstacleError("a gradient cannot be known beforehand")
    shape = [resolve(size, symbols) for size in node.shape] if box else value.shape
    if term.order is None:
        return shape, box, value
    box = box and tuple([box[axis] for axis in term.order])
    return [shape[axis] for axis in term.order], box, value.permute(term.order)


def _project(
    received: Received,
    track: Track,
    basis: Basis,
    observation: Observation | None,
    or_copy: int,
    room: Room,
) -> Projections:
    joint, terms = received.joint, terms_of(received.joint)
    roots = [*{**terms, **dict.fromkeys(observation.roots if observation else ())}]
    waiting, left = share_for_waiting(room)
    projections, observe = Projections(basis, waiting), observation and observation.start(room)
    for piece in received.replay(screening_dtype(joint), [track], roots, left, or_copy=or_copy):
        for term in terms.get(piece.node.index, ()) if piece.values[0] is not None else ():
            projections.add(term.place, *_as_gradient(piece, term, received.symbols))
        if observe:
            observe(piece)
        del piece
    if observe:
        observe(None)
    projections.flush()
    return projections


def foresee(
    subject: Subject, screening: Screening, copied: int, *, is_small: bool
) -> Foreseen | None:
    """From the inputs of the call's current pass. None if only the exact check can judge it, or
    does so sooner although it needs so many bytes `copied`."""
    graph, joint, call = subject
    budget = room_on(call.device).budget
    if budget < screening.least_budget:
        screening.is_waiting = False
        return None
    received, basis = Received(joint, call), Basis(call.layer.checks)
    observation, noisy = Observation(received), joint.analysis.having(Role.IN_FLOOR)

    def project(rounded: set[int], observation: Observation | None = None) -> Projections:
        or_copy = copied * (1 if observation else _RARER)
        work = functools.partial(_project, received, Track(rounded), basis, observation, or_copy)
        return within_room(call.device, work, screening.failures[observation is None])

    try:
        own = screening.forward_rounded
        ways = [set(), *consistent_roundings(joint)] if screening.is_waiting else []
        others = [(way, project(noisy | way)) for way in ways if way != own]
        rounded = project(noisy | own, observation)
        foreseen = Foreseen(basis, rounded, None, is_small, others)
        if screening.screen.look == Look.FLOORS:
            precise = project(own - noisy)
            foreseen = foreseen._replace(reference=precise, rounded=rounded)
            screening.sound = _sound(joint, rounded, precise)
    except (torch.OutOfMemoryError, NoRoomError, ObstacleError) as error:
        screening.is_possible, screening.is_waiting = not isinstance(error, ObstacleError), False
        screening.least_budget = _MORE_ROOM * budget
        return None
    # A failure to rank hazards must not lose the verdict.
    with contextlib.suppress(RuntimeError, LookupError, MemoryError, OutOfTimeError):
        graph.hazards = graph.meter.assess(
            observation, screening.sound, closely=False, frugally=True
        )
    return foreseen


def _sound(joint: Joint, rounded: Projections, precise: Projections) -> list[int]:
    floors = [
        (index, rounded.against(precise, place))
        for place, (_, index, _) in enumerate(joint.gradients)
        if place in rounded and place in precise
    ]
    return [index for index, one in floors if one.error < SOUND_FLOOR and not (one.nan or one.inf)]


def _learn_way(screening: Screening, actual: Projections, foreseen: Foreseen) -> dict[int, Stats]:
    """Forward and backward may agree on any way to round. If another fits most gradients better, it
    is taken from now on. Returns the statistics of those that it excuses."""

    def against(reference: Projections) -> dict[int, Stats]:
        places = range(len(screening.joint.gradients))
        return {k: actual.against(reference, k) for k in places if k in actual and k in reference}

    def misfit(found: dict[int, Stats]) -> float:
        errors = [min(1.0, one.error) + _EQUAL for one in found.values()]
        return statistics.geometric_mean(errors or [1])

    own = against(foreseen.rounded or foreseen.reference)
    others = [(way, against(reference)) for way, reference in foreseen.others]
    way, best = min(others, key=lambda other: misfit(other[1]))
    if _MUCH_NEARER * misfit(best) >= misfit(own):
        return {}
    screening.forward_rounded = way
    excused = {k: best[k] for k in own if k in best and _MUCH_NEARER * best[k].error < own[k].error}
    for place in excused:
        screening.screen.excuse(place, own[place].error)
    return excused


def compare_foreseen(joint: Joint, call: Call, results: Sequence[Gradient]) -> Evidence:
    """`results` has each gradient of the graph. One that is no dense tensor is not compared."""
    assert call.current is not None and call.current.foreseen is not None
    basis, reference, rounded, _, others = call.current.foreseen
    comparison = Comparison(precision_of(joint, call.device.type), floor=Floor.SIMULATED)
    actual = Projections(basis)
    for place, (_, label, value) in enumerate(results):
        if can_project(value) and place in reference:
            comparison.add(label, value.dtype, value.shape)
            actual.add(place, value.shape, None, value)
        else:
            comparison.add(label, torch.float32, ())
    actual.flush()
    for place in filter(actual.__contains__, range(len(results))):
        comparison.offer(place, actual.against(reference, place))
        if rounded is not None and place in rounded:
            comparison.widen(place, rounded.against(reference, place))
    if others and call.layer.screening:
        for place, stats in _learn_way(call.layer.screening, actual, call.current.foreseen).items():
            comparison.offer(place, stats)
    return Evidence(comparison, dict(enumerate([one[0] for one in results])), rough=True)
