"""Takes the finite differences that src/judge/slopes.h judges."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradsan.core import slopes
from gradsan.core.slopes import FIRST_RUNG, SLOPE_RUNGS, SLOPES_SUSPECT, Ladder, Response
from gradsan.core.stats import dtype_code
from gradsan.pytorch.kernels.calls import KeptCall, Tensors

_FIRST_SAMPLES = 4
_FURTHER_DIRECTIONS = 6
_ALIGNED_DIRECTIONS = 3
# Of an element's scale: how far off the real point the differences are taken, where nothing ties.
_OFFSET = 2.0**-6
_INITIAL_OFFSET = 0.25
_ZERO_SCALE = 0.1
_SYMMETRY = 1e-5
_LARGE_STEPS = (2.0**-3, 2.0**-6)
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
        return torch.full_like(size, _ZERO_SCALE)
    spread = values.std(correction=0)
    return torch.minimum(size, spread).maximum(size / 64) if spread > 0 else size


def _dot(a: Tensor, b: Tensor) -> float:
    parts = zip(*(one.reshape(-1).split(_ELEMENTS_AT_ONCE) for one in (a, b)), strict=True)
    return float(sum((x.double() * y).sum() for x, y in parts))


def _moved(tensor: Tensor, step: Tensor) -> Tensor:
    return torch.add(tensor, step, out=torch.empty_like(tensor))


def _direction(tensor: Tensor, seed: int) -> Tensor:
    """A symmetric matrix stays so: a kernel for those may read only half of it."""
    noise = noise_like(tensor, seed)
    is_square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]
    if is_square and (tensor - tensor.mT).abs().max() <= _SYMMETRY * tensor.abs().max():
        return noise.triu() + noise.triu(1).mT
    return noise


def rounded_otherwise(call: KeptCall, point: Tensors) -> Tensors:
    share = torch.finfo(call.precision).eps
    steps = ((k, share * _scale_of(point[k]) * _direction(point[k], 200 + k)) for k in call.varied)
    return point | {place: _moved(point[place], step) for place, step in steps}


def nearby(call: KeptCall, point: Tensors) -> Tensors:
    """A point at which nothing ties, and no weight is still the 0 or 1 that hides a factor."""
    moved = dict(point)
    for place in call.varied:
        tensor, largest = point[place], point[place].max()
        is_initial = (tensor == largest) | ((tensor == 0) & (place in call.weights))
        if tensor.numel() > 1 and largest.isfinite() and is_initial.all():
            step = (
                _INITIAL_OFFSET * (float(largest.abs()) or _ZERO_SCALE) * noise_like(tensor, place)
            )
        else:
            step = _OFFSET * _scale_of(tensor) * _direction(tensor, 100 + place)
        moved[place] = _moved(tensor, step)
    return moved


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
                noise = _direction(tensor, seed)
                if aligned and not torch.equal(noise, noise_like(tensor, seed)):
                    noise = noise.abs() * (claims[0][1] + claims[0][1].mT).sign()
                elif aligned:
                    noise = noise.abs() * claims[0][1].sign()
                step, outputs = self._across(place, size * scale * noise)
                for tangents, gradient in claims:
                    measured = sum(_dot(tangents[k], one) for k, one in outputs.items())
                    pair = (one / (2 * size * unit) for one in (measured, _dot(gradient, step)))
                    ladder.add(rung, *pair)

        count = _ALIGNED_DIRECTIONS if aligned else _FIRST_SAMPLES // len(claims)
        while (rung := ladder.next_rung()) >= 0:
            take(rung, range(count))
        is_suspect = ladder.next_rung() == SLOPES_SUSPECT
        for rung in filter(ladder.has, range(SLOPE_RUNGS)) if is_suspect else ():
            take(rung, range(count, count + _FURTHER_DIRECTIONS))
        return ladder

    def has_jumps(self, place: int) -> bool:
        """Unlike the other steps, these can cross 0."""
        tensor = self._point[place]
        direction = float(_scale_of(tensor).square().mean().sqrt()) * _direction(tensor, 0)

        def respond(size: float) -> tuple[float, int]:
            changes = self._across(place, size * direction)[1].values()
            outputs = [one.nan_to_num(0, 0, 0) for one in changes]
            norm = math.sqrt(sum(_dot(one, one) for one in outputs)) / size
            return norm, sum(int(one.count_nonzero()) for one in outputs)

        step = min(slopes.step_of(self._code, FIRST_RUNG), _LARGE_STEPS[0] / 4)
        small, small_moved = respond(step)
        larger = (respond(size) for size in _LARGE_STEPS if size >= 4 * step)
        responses = (Response(small, norm, small_moved, moved) for norm, moved in larger)
        return any(map(slopes.is_piecewise_constant, responses))
