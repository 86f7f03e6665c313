"""Whether an operator's backward in float64 is the slope of its forward.

One central difference over all inputs clears nearly every call. Otherwise each input gets the
ladder of src/judge/slopes.h: at the real point and, if a kink or a tie hides it there, nearby.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gradsan.core.judge import Comparison, Label
from gradsan.core.slopes import FIRST_RUNG, SLOPE_RUNGS, SLOPES_SUSPECT, Ladder, step_of
from gradsan.core.stats import dtype_code
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.operators.calls import KeptCall, Tensors
from gradsan.pytorch.tensors.sketch import sample

_FLOAT64 = dtype_code(torch.float64)
_FIRST_STEP = 2.0**-24
_CLEAR = 1e-5  # A random direction shows an error of 1% as less than this once in 1,000 times.
_SHORTER = 2.0**-6  # than the ladder's own steps, which would cross too many kinks
_OFFSET = 2.0**-6
_FIRST_DIRECTIONS, _ALL_DIRECTIONS = 3, 8
_SAMPLE = 1024
_LARGEST_TYPICAL = 1e4  # Larger values are those of a mask.
_LOOSE_FLOOR = 0.01  # of the gradient


def typical_size(tensor: Tensor) -> Tensor:
    sizes = sample(tensor, _SAMPLE).abs()
    usual = sizes.where((sizes > 0) & (sizes < _LARGEST_TYPICAL), math.nan)
    return usual.nanmedian().nan_to_num(1.0)


def scale_of(tensor: Tensor, *, moves_zeros: bool) -> Tensor:
    """A step keeps each element's sign."""
    typical = typical_size(tensor)
    scale = tensor.abs().clamp_(max=typical).nan_to_num_(0)
    return torch.where(scale == 0, typical, scale) if moves_zeros else scale


def _finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(_finite(tensor)))


class _Structure:
    """What an input keeps to, because of what has made it. An operator for such inputs need be
    right only along the directions that keep to it too."""

    def __init__(self, tensor: Tensor, is_complex: bool, precision: torch.dtype) -> None:
        self._is_complex, tolerance = is_complex, 16 * torch.finfo(precision).eps
        matrix = torch.view_as_complex(tensor) if is_complex else tensor
        is_square = matrix.dim() > 1 and matrix.shape[-1] == matrix.shape[-2]
        self._is_symmetric = is_square and bool(
            (matrix - matrix.mH).abs().max() <= tolerance * matrix.abs().max()
        )
        self._is_lower = is_square and not matrix.triu(1).any()
        self._is_upper = is_square and not matrix.tril(-1).any()
        is_normalized = (
            not is_complex and tensor.dim() > 0 and tensor.logsumexp(-1).abs().max() <= tolerance
        )
        self._shares = tensor.exp() if is_normalized else None  # of log-probabilities

    def kept_by(self, direction: Tensor) -> Tensor:
        matrix = torch.view_as_complex(direction) if self._is_complex else direction
        matrix = (matrix + matrix.mH) / math.sqrt(2) if self._is_symmetric else matrix
        matrix = matrix.tril() if self._is_lower else matrix
        matrix = matrix.triu() if self._is_upper else matrix
        if self._shares is not None:
            matrix = matrix - (self._shares * matrix).sum(-1, keepdim=True)
        return torch.view_as_real(matrix.contiguous()) if self._is_complex else matrix


class Slopes:
    """`claims` are the gradients that backward gives in float64 at the point."""

    def __init__(self, call: KeptCall, point: Tensors, tangents: Tensors, claims: Tensors) -> None:
        self._call, self._point, self._claims = call, point, claims
        self._tangents = {place: _finite(one) for place, one in tangents.items()}

    def _at(self, steps: Tensors, size: float) -> Tensors:
        moved = {k: torch.add(self._point[k], step, alpha=size) for k, step in steps.items()}
        return self._call.outputs(self._point | moved, [*self._tangents])

    def _slope(self, steps: Tensors, size: float) -> tuple[float, float]:
        """As measured, and as claimed."""
        ahead, behind = self._at(steps, size), self._at(steps, -size)
        changes = (_finite(ahead[k] - behind[k]).mul_(one) for k, one in self._tangents.items())
        measured = sum(float(one.sum()) for one in changes) / (2 * size)
        claimed = 0.0
        for place, step in steps.items():
            # Beside a mask's huge number, a step vanishes.
            taken = self._point[place].add(step, alpha=size)
            taken -= self._point[place].add(step, alpha=-size)
            claimed += float(taken.mul_(self._claims[place]).nan_to_num_(0, 0, 0).sum())
        return measured, claimed / (2 * size)

    def _doubt(self, steps: Tensors, size: float) -> float:
        """What kinks, jumps and float64's own rounding may add to a slope.

        A tiny output can be what is left of terms as large as the input, as when a saturated
        softmax adds to 1. The terms of a backward are as large as its tangents.
        """
        ahead, here, behind = (self._at(steps, one) for one in (size, 0.0, -size))
        sizes = (float(typical_size(self._point[k])) for k in self._call.given_tangents or steps)
        total, terms = 0.0, max(sizes, default=0.0)
        for place, tangent in self._tangents.items():
            bend = (ahead[place] - here[place]) - (here[place] - behind[place])
            if (here[place].isfinite() & ~bend.isfinite() & (tangent != 0)).any():
                return math.inf
            rounding = torch.finfo(torch.float64).eps * _norm(tangent * (here[place].abs() + terms))
            total += (_norm(tangent * bend) + rounding) / size
        return total

    def are_clear(self) -> bool:
        steps, sizes = {}, []
        for place, claim in self._claims.items():
            steps[place] = scale_of(self._point[place], moves_zeros=True)
            steps[place] *= noise_like(steps[place], place)
            sizes.append(_norm(claim * steps[place]))
        try:
            measured, claimed = self._slope(steps, _FIRST_STEP)
        except torch.linalg.LinAlgError:
            return False
        return abs(measured - claimed) <= _CLEAR * min(filter(None, sizes), default=0)

    def _ladder(
        self, place: int, structure: _Structure, scale: Tensor, residue: float
    ) -> tuple[Ladder, bool]:
        """And whether its floor leaves it any power."""

        def direction(seed: int) -> Tensors:
            return {place: structure.kept_by(scale * noise_like(scale, seed))}

        size = _SHORTER * step_of(_FLOAT64, FIRST_RUNG)
        doubt = max(self._doubt(direction(seed), size) for seed in range(_FIRST_DIRECTIONS))
        doubt += residue * float(scale.max()) if residue else 0
        ladder = Ladder(_FLOAT64, dtype_code(self._call.precision), doubt)

        def take(rung: int, seeds: range) -> None:
            for seed in seeds:
                ladder.add(rung, *self._slope(direction(seed), _SHORTER * step_of(_FLOAT64, rung)))

        while (rung := ladder.next_rung()) >= 0:
            take(rung, range(_FIRST_DIRECTIONS))
        is_suspect = ladder.next_rung() == SLOPES_SUSPECT
        for rung in filter(ladder.has, range(SLOPE_RUNGS)) if is_suspect else ():
            take(rung, range(_FIRST_DIRECTIONS, _ALL_DIRECTIONS))
        # A jump would inflate what is measured, but its doubt as much.
        measured = self._slope(direction(0), size)[0]
        return ladder, doubt <= _LOOSE_FLOOR * max(
            _norm(self._claims[place] * scale), abs(measured)
        )

    def _nearby(self, place: int, structure: _Structure) -> tuple["Slopes", Tensor]:
        """Where only zeros tie. They stay as they are."""
        scale = scale_of(self._point[place], moves_zeros=False)
        offset = structure.kept_by(_OFFSET * scale * noise_like(scale, 100 + place))
        point = self._point | {place: self._point[place] + offset}
        claims = self._call.gradients(point, self._tangents, [place])
        return Slopes(self._call, point, self._tangents, claims), scale * claims[place].isfinite()

    def compare(self, places: Sequence[int], residues: Mapping[int, float]) -> Comparison:
        """It has a tensor for each of those inputs. `residues` are the sizes of those claims that
        are nothing but float64's rounding."""
        # An output that is masked with infinity has no slope.
        outputs = self._at({}, 0.0)
        if not all(one.isfinite().all() for one in outputs.values()):
            self._tangents = {k: one * outputs[k].isfinite() for k, one in self._tangents.items()}
            self._claims = self._call.gradients(self._point, self._tangents, places)
        comparison = Comparison(dtype_code(self._call.precision))
        for place in places:
            tensor = self._point[place]
            index = comparison.add(Label(str(place), "gradient"), torch.float64, tensor.shape)
            if not tensor.numel():
                continue
            is_complex = self._call.shapes[place][1].is_complex
            structure = _Structure(tensor, is_complex, self._call.precision)
            try:
                scale = scale_of(tensor, moves_zeros=True) * self._claims[place].isfinite()
                ladder, tells = self._ladder(place, structure, scale, residues.get(place, 0))
                if not tells:
                    near, scale = self._nearby(place, structure)
                    ladder, _ = near._ladder(place, structure, scale, residues.get(place, 0))
            except torch.linalg.LinAlgError:
                continue  # A step has left the matrices that it takes.
            ladder.offer(comparison.handle, index, tensor.numel())
        return comparison
