"""Why a Function's backward may rightly differ from the derivative of the calls in its forward."""

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.kernels.derivative import STAIRCASE
from gradsan.pytorch.kernels.kernel import NOT_ASKED
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.operators.calls import Tensors
from gradsan.pytorch.operators.functions.tapes import TapedCall
from gradsan.pytorch.operators.slopes import scale_of, typical_size

_STRAIGHT_THROUGH = "passed straight through"
_POINTS = 8  # on a path, at which the derivative is taken
_JUMPS = 0.1  # the least share of the change along it that they make
_WIDE_STEP, _DIRECTIONS = 2.0**-12, 3
_AS_SLOPE = 0.1  # of its distance from the derivative of the calls


def _dot(left: Tensors, right: Tensors) -> float:
    return sum(float((one * right[k]).nan_to_num_(0, 0, 0).sum()) for k, one in left.items())


class Surrogates:
    """`real` and `exact` are the gradients that differ. All tensors are in float64."""

    def __init__(
        self, call: TapedCall, point: Tensors, tangents: Tensors, real: Tensors, exact: Tensors
    ) -> None:
        self._call, self._point, self._tangents = call, point, tangents
        self._real, self._exact = real, exact

    def excuse(self) -> str | None:
        """What forward is, if that makes them deliberate. Raises ObstacleError if they need not be
        wrong."""
        call, exact = self._call, self._exact.values()
        if call.narrows or (call.has_stairs and self._jumps()):
            return STAIRCASE
        if all(map(self._is_a_tangent, self._real.values())):
            return _STRAIGHT_THROUGH
        if call.may_miss_a_term:
            raise ObstacleError(NOT_ASKED)
        if not any(one.any() for one in exact):
            return STAIRCASE
        if all(not one.any() or self._is_a_tangent(one) for one in exact):
            return "the identity"
        if all(map(self._passes_flats, self._real)):
            return _STRAIGHT_THROUGH
        return "a search" if all(map(self._is_the_slope, self._real)) else None

    def _alike(self, gradient: Tensor) -> list[Tensor]:
        tangents = self._tangents.values()
        return [one.reshape(gradient.shape) for one in tangents if one.numel() == gradient.numel()]

    def _is_a_tangent(self, gradient: Tensor) -> bool:
        return any(map(gradient.equal, self._alike(gradient)))

    def _passes_flats(self, place: int) -> bool:
        """It differs only where forward is flat, and is the tangent there."""
        real, exact = self._real[place], self._exact[place]
        is_right = torch.isclose(real, exact, 4 * torch.finfo(self._call.precision).eps, 0)
        return any((((real == one) & (exact == 0)) | is_right).all() for one in self._alike(real))

    def _moved(self, steps: Tensors, size: float) -> Tensors:
        return self._point | {k: self._point[k] + size * one for k, one in steps.items()}

    def _change(self, steps: Tensors, start: float, end: float) -> Tensors:
        ahead, behind = (
            self._call.outputs(self._moved(steps, one), [*self._tangents]) for one in (end, start)
        )
        return {k: (one - behind[k]).where(behind[k].isfinite(), 0) for k, one in ahead.items()}

    def _jumps(self) -> bool:
        """Whether the outputs change by more along a long path than the derivative explains."""
        point = self._point
        steps = {k: 2 * typical_size(point[k]) * noise_like(point[k], k) for k in self._real}
        change = self._change(steps, 0, 1)
        if not all(one.isfinite().all() for one in change.values()):
            steps = {k: point[k] * noise_like(point[k], k).tanh() / 2 for k in self._real}
            change = self._change(steps, 0, 1)
        slopes = [
            _dot(
                self._call.gradients(self._moved(steps, (k + 0.5) / _POINTS), change, [*steps]),
                steps,
            )
            for k in range(_POINTS)
        ]
        whole, doubt = _dot(change, change), abs(sum(slopes[::2]) - sum(slopes[1::2])) / _POINTS
        return abs(whole - sum(slopes) / _POINTS) > _JUMPS * whole + doubt

    def _is_the_slope(self, place: int) -> bool:
        """Over a step that is wider than those of a search, such as a bisection."""
        scale, off_real, off_exact = scale_of(self._point[place], moves_zeros=False), 0.0, 0.0
        for seed in range(_DIRECTIONS):
            steps = {place: _WIDE_STEP * scale * noise_like(scale, seed)}
            measured = _dot(self._change(steps, -0.5, 0.5), self._tangents)
            off_real += abs(measured - _dot(steps, self._real))
            off_exact += abs(measured - _dot(steps, self._exact))
        return off_real < _AS_SLOPE * off_exact
