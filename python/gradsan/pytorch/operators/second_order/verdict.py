"""Whether the derivative of a kept backward is its slope."""

import copy
import math

from gradsan.core.memory import Room
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.operators.pieces import Pieces, ways_to_evaluate
from gradsan.pytorch.operators.second_order.calls import Backward
from gradsan.pytorch.operators.verdict import Outcome, judge_slopes, unless_refused

_FIRST_SEED, _STAND_INS_SEED = 1000, 2000  # past those of the directions


def _on_first_piece(backward: Backward, pieces: Pieces) -> Outcome | None:
    """The pass that takes the derivative has yet to come, so the tangents are random."""
    call = copy.copy(backward)
    call.inputs = dict(point := pieces.piece(pieces.parts[0])[0])
    if call.has_stand_ins:
        call.apply(call.given(point))  # A tape must first give its real outputs.
        point |= {k: noise_like(point[k], _STAND_INS_SEED + k) for k in call.given_tangents}
        call.inputs |= point
        if not call.is_the_derivative(point):
            return None
    gradients = call.outputs(point, range(len(call.wanted)))
    tangents = {k: noise_like(one, _FIRST_SEED + k) for k, one in gradients.items()}
    del gradients
    return judge_slopes(Pieces(call, dict(tangents), pieces.wanted, pieces.device))


def judge(backward: Backward, room: Room) -> Outcome | None:
    """None if it is right, or if PyTorch refuses to differentiate it."""
    leading = {k: backward.inputs[place] for k, place in backward.tangent_places.items()}
    varied = [place for place in backward.varied if math.prod(backward.inputs[place].shape)]
    for pieces in ways_to_evaluate(backward, leading, varied, room):
        with unless_refused():
            outcome = _on_first_piece(backward, pieces)
            if outcome is None or not outcome.wrong:
                return None
            if not pieces.axes:
                return outcome
    return None
