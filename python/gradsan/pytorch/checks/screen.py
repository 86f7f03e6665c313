"""Replays a backward graph before its compiled code runs, on the saved tensors where they lie.

Only projections of the gradients are kept. src/judge/screen.h says what follows from them.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.graph import Flag, Role
from gradsan.core.judge import Comparison, Floor, Look, Screen
from gradsan.core.memory import Room
from gradsan.core.plan import Box
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.evidence import Evidence, Gradient, share_for_waiting
from gradsan.pytorch.checks.headroom import SOUND_FLOOR, Observation
from gradsan.pytorch.checks.recording import Subject
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Symbols, resolve
from gradsan.pytorch.replay.calls import Call, Foreseen, Screening
from gradsan.pytorch.replay.received import Received
from gradsan.pytorch.replay.replay import Piece
from gradsan.pytorch.replay.rounding import Track, precision_of, screening_dtype
from gradsan.pytorch.replay.terms import WIDE_RANGE, Term, terms_of
from gradsan.pytorch.tensors.projections import Basis, Projections, can_project
from gradsan.pytorch.tensors.room import within_room

# Up to so many bytes of saved tensors and gradients, copying them and the exact check are quick.
_SMALL_BYTES = 1 << 28


def is_small(joint: Joint, perishable: Sequence[Tensor]) -> bool:
    gradients = (joint.nodes[index] for _, index, _ in joint.gradients)
    own = sum([node.elements * node.dtype.itemsize for node in gradients if node.dtype])
    return own + sum([one.nbytes for one in perishable]) <= _SMALL_BYTES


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
    received: Received, track: Track, basis: Basis, observation: Observation | None, room: Room
) -> Projections:
    joint, terms = received.joint, terms_of(received.joint)
    roots = [*{**terms, **dict.fromkeys(observation.roots if observation else ())}]
    waiting, left = share_for_waiting(room)
    projections, observe = Projections(basis, waiting), observation and observation.start(room)
    for piece in received.replay(screening_dtype(joint), [track], roots, left):
        for term in terms.get(piece.node.index, ()) if piece.values[0] is not None else ():
            projections.add(term.place, *_as_gradient(piece, term, received.symbols))
        if observe:
            observe(piece)
        del piece
    if observe:
        observe(None)
    projections.flush()
    return projections


def foresee(subject: Subject, screening: Screening, *, is_small: bool) -> Foreseen | None:
    """From the inputs of the call's current pass. None if only the exact check can judge it."""
    graph, joint, call = subject
    received, basis = Received(joint, call), Basis(call.layer.checks)
    observation = Observation(received)

    def project(track: Track, observation: Observation | None) -> Projections:
        work = functools.partial(_project, received, track, basis, observation)
        return within_room(call.device, work)

    try:
        rounded = project(Track(joint.analysis.having(Role.IN_FLOOR)), observation)
        foreseen = Foreseen(basis, rounded, None, is_small)
        if screening.screen.look == Look.FLOORS:
            precise = project(Track(), None)
            foreseen = Foreseen(basis, precise, rounded, is_small)
            screening.sound = _sound(joint, rounded, precise)
    except (torch.OutOfMemoryError, ObstacleError) as error:
        screening.is_possible, screening.is_waiting = not isinstance(error, ObstacleError), False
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


def compare_foreseen(joint: Joint, call: Call, results: Sequence[Gradient]) -> Evidence:
    """`results` has each gradient of the graph. One that is no dense tensor is not compared."""
    assert call.current is not None and call.current.foreseen is not None
    basis, reference, rounded, _ = call.current.foreseen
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
    return Evidence(comparison, dict(enumerate([one[0] for one in results])), rough=True)
