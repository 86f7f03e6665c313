"""Takes the finite differences that src/judge/slopes.h judges."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradsan.core import slopes
from gradsan.core.slopes import FIRST_RUNG, SLOPES_SUSPECT, Ladder, Response
from gradsan.core.stats import dtype_code
from gradsan.pytorch.kernels.calls import KeptCall, Tensors

_FIRST_SAMPLES = 4
_FURTHER_DIRECTIONS = 6
_ALIGNED_DIRECTIONS = 3
# Of an element's scale: how far off the real point the differences are taken, where nothing ties.
_OFFSET = 2.0**-6
_LARGE_STEP = 2.0**-3
_ELEMENTS_AT_ONCE = 1 << 24


def noise_like(tensor: Tensor, seed: int) -> Tensor:
    """Of either sign, and between 0.5 and 1.5 in size."""
    where = tensor.device if tensor.is_cuda else torch.device("cpu")
    generator = torch.Generator(where).manual_seed(seed)
    noise = torch.rand(tensor.shape, generator=generator, device=where, dtype=torch.float32)
    noise = noise.mul_(2).sub_(1)
    return noise.add_(noise.sign(), alpha=0.5).to(tensor.device)


def _scale_of(tensor: Tensor) -> Tensor:
    """A step keeps each element's sign, and is small beside their spread too."""
    values = tensor.nan_to_num(0, 0, 0).float()
    size = values.abs()
    if not size.any():
        return torch.full_like(size, 0.1)
    spread = values.std(correction=0)
    return torch.minimum(size, spread).maximum(size / 64) if spread > 0 else size


def _dot(a: Tensor, b: Tensor) -> float:
    parts = zip(*(one.reshape(-1).split(_ELEMENTS_AT_ONCE) for one in (a, b)), strict=True)
    return float(sum((x.double() * y).sum() for x, y in parts))


def _moved(tensor: Tensor, step: Tensor) -> Tensor:
    return torch.add(tensor, step, out=torch.empty_like(tensor))


def nearby(call: KeptCall, point: Tensors, share: float = _OFFSET) -> Tensors:
    """The point with each varied input moved by about that share."""
    steps = ((k, share * _scale_of(point[k]) * noise_like(point[k], 100 + k)) for k in call.varied)
    return point | {place: _moved(point[place], step) for place, step in steps}


class Slopes:
    """At one point, in one `dtype`: None for the call's own."""

    def __init__(self, call: KeptCall, point: Tensors, dtype: torch.dtype | None) -> None:
        self._call, self._point, self._dtype = call, point, dtype
        self._code = dtype_code(dtype or call.precision)

    def _across(self, place: int, step: Tensor) -> tuple[Tensor, Tensors]:
        """How far the input and the outputs move, from a step back to a step forward."""
        ends = [_moved(self._point[place], sign * step) for sign in (1, -1)]
        ahead, behind = (
            self._call.run(self._point | {place: end}, None, self._dtype) for end in ends
        )

        def change(a: Tensor, b: Tensor) -> Tensor:
            wide = torch.promote_types(a.dtype, torch.float32)
            return torch.where(a == b, 0, a.to(wide) - b)

        outputs = {k: change(one, behind.outputs[k]) for k, one in ahead.outputs.items()}
        return change(*ends), outputs

    def ladder(
        self,
        place: int,
        claims: Sequence[tuple[Tensors, Tensor]],
        least_floor: float,
        *,
        aligned: bool = False,
    ) -> Ladder:
        """`claims` pairs tangents with their gradients. Directions that are `aligned` with the
        first gradient see only an error along it, but see that through far more rounding."""
        ladder = Ladder(self._code, dtype_code(self._call.precision), least_floor)
        tensor = self._point[place]
        scale = _scale_of(tensor)
        unit = float(scale.square().mean().sqrt()) * (math.sqrt(tensor.numel()) if aligned else 1)
        claims = claims[:1] if aligned else claims

        def take(rung: int, seeds: range) -> None:
            size = slopes.step_of(self._code, rung)
            for seed in seeds:
                noise = noise_like(tensor, seed)
                noise = noise.abs() * claims[0][1].sign() if aligned else noise
                step, outputs = self._across(place, size * scale * noise)
                for tangents, gradient in claims:
                    measured = sum(_dot(tangents[k], one) for k, one in outputs.items())
                    pair = (one / (2 * size * unit) for one in (measured, _dot(gradient, step)))
                    a, b = (one if math.isfinite(one) else math.inf for one in pair)
                    ladder.rungs.setdefault(rung, []).append((a, b))

        count = _ALIGNED_DIRECTIONS if aligned else _FIRST_SAMPLES // len(claims)
        while (rung := ladder.next_rung()) >= 0:
            take(rung, range(count))
        for rung in list(ladder.rungs) if ladder.next_rung() == SLOPES_SUSPECT else ():
            take(rung, range(count, count + _FURTHER_DIRECTIONS))
        return ladder

    def has_jumps(self, place: int) -> bool:
        """Unlike the other steps, these can cross 0."""
        tensor = self._point[place]
        direction = float(_scale_of(tensor).square().mean().sqrt()) * noise_like(tensor, 0)
        figures = []
        for size in (min(slopes.step_of(self._code, FIRST_RUNG), _LARGE_STEP / 4), _LARGE_STEP):
            outputs = [
                one.nan_to_num(0, 0, 0) for one in self._across(place, size * direction)[1].values()
            ]
            norm = math.sqrt(sum(_dot(one, one) for one in outputs)) / size
            figures.append((norm, sum(int(one.count_nonzero()) for one in outputs)))
        (small, small_moved), (large, large_moved) = figures
        return bool(slopes.is_piecewise_constant(Response(small, large, small_moved, large_moved)))
