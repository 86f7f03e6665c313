"""One kept call of a kernel, made again with random tangents, and what rounding explains there."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from gradsan.base.errors import OutOfTimeError
from gradsan.core.judge import Comparison
from gradsan.core.slopes import cancellation_floor, kernel_floor
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.kernels.calls import KeptCall, Run, Tensors
from gradsan.pytorch.kernels.slopes import noise_like, rounded_otherwise
from gradsan.pytorch.tensors.sketch import sketch
from gradsan.pytorch.tensors.stats import stats_of

# Forward is the same function if its outputs are this near: called again, and in a wider dtype.
REPEATS, SAME_FUNCTION = 0.01, 0.1
EXACT_FACTOR = -2.0  # by which a tangent can be scaled without rounding
# Triton multiplies float32 in TF32 unless it is told otherwise.
GPU_ROUNDING = 2.0**-11


class KernelFault(NamedTuple):
    mechanism: str
    comparison: Comparison
    against: str = "the kernel's own result"


class Width(NamedTuple):
    """The widest dtype that the kernel takes, or None for its own, and a run in it."""

    dtype: torch.dtype | None
    point: Tensors
    run: Run


def _sized(distance: float) -> Stats:
    return Stats(distance=distance)


def agree(ours: Tensors, theirs: Tensors, share: float) -> bool:
    if any(ours[place].shape != one.shape for place, one in theirs.items()):
        return False
    found = (stats_of(ours[place], one) for place, one in theirs.items())
    return all(s.distance <= share * s.reference_norm and not s.nonfinite_mismatches for s in found)


def sketches(tensors: Tensors) -> Tensors:
    return {place: sketch(one) for place, one in tensors.items()}


class KernelReruns:
    def __init__(self, call: KeptCall) -> None:
        self.call, self.point = call, call.point()
        self.tangents = self.random_tangents(0)

    def random_tangents(self, turn: int) -> Tensors:
        """Each dtype holds them exactly."""
        real = {place: one.get() for place, one in self.call.tangents.items()}
        noises = {k: noise_like(one, 1000 * (turn + 1) + k) for k, one in real.items()}
        return {k: (noises[k] * 32).round_().div_(32).to(one.dtype) for k, one in real.items()}

    @functools.cached_property
    def run(self) -> Run:
        return self.call.run(self.point, self.tangents)

    def _wider_dtypes(self) -> list[torch.dtype]:
        """A GPU's kernels are rarely written for float64."""
        dtypes = [torch.float64] * (self.call.device.type == "cpu") + [
            torch.float32,
            torch.float16,
        ]
        return [
            one for one in dtypes if torch.finfo(one).eps < torch.finfo(self.call.precision).eps
        ]

    @functools.cached_property
    def width(self) -> Width:
        for dtype in self._wider_dtypes():
            try:
                point = self.call.point(dtype)
                run = self.call.run(point, self.tangents, dtype)
            except OutOfTimeError:
                raise
            except Exception:
                continue
            is_finite = all(one.isfinite().all() for one in run.gradients.values())
            if is_finite and agree(self.run.outputs, run.outputs, SAME_FUNCTION):
                return Width(dtype, point, run)
        return Width(None, self.point, self.run)

    def empty_comparison(self) -> Comparison:
        comparison = Comparison(dtype_code(self.call.precision))
        for place in self.call.varied:
            kernel, tensor = self.call.kernel, self.point[place]
            comparison.add(kernel.label(kernel.input_name(place)), tensor.dtype, tensor.shape)
        return comparison

    def comparison(
        self, values: Tensors, references: Tensors, *floors: Callable[[], dict[int, float]]
    ) -> Comparison:
        """Each of the `floors` is asked only while something looks wrong."""
        comparison = self.empty_comparison()
        places = {place: k for k, place in enumerate(self.call.varied) if place in values}
        for place, k in places.items():
            stats = stats_of(values[place], references[place])
            comparison.offer(k, stats)
            if self.call.device.type != "cpu" and self.call.precision != torch.float64:
                comparison.widen(k, _sized(GPU_ROUNDING * stats.reference_norm))
        for floor in floors:
            if not comparison.judge().is_wrong:
                return comparison
            for place, distance in floor().items():
                if place in places:
                    comparison.widen(places[place], _sized(distance))
        comparison.judge()
        return comparison

    # ---- Floors ----

    def sensitivity(
        self, point: Tensors, tangents: Tensors, dtype: torch.dtype | None
    ) -> dict[int, float]:
        """What one rounding of the inputs does to the gradients."""
        moved = rounded_otherwise(self.call, point)
        first, again, other = (
            self.call.run(one, tangents, dtype).gradients for one in (point, point, moved)
        )
        return {
            place: kernel_floor(
                stats_of(other[place], one).distance, stats_of(again[place], one).distance
            )
            for place, one in first.items()
        }

    def cancellation(self, gradients: Tensors, dtype: torch.dtype | None) -> dict[int, float]:
        sizes = [stats_of(one, one).norm / math.sqrt(one.numel()) for one in gradients.values()]
        code = dtype_code(dtype or self.call.precision)
        return {
            k: cancellation_floor(code, max(sizes), one.numel()) for k, one in gradients.items()
        }

    def true_zeros(self) -> dict[int, float]:
        """All of such a gradient is rounding."""
        wide = self.width.run.gradients
        floors = self.cancellation(wide, self.width.dtype)
        zeros = [k for k, one in wide.items() if stats_of(one, one).norm <= floors[k]]
        return {k: stats_of(self.run.gradients[k], wide[k]).distance + floors[k] for k in zeros}

    @functools.cached_property
    def own_floor(self) -> dict[int, float]:
        return self.sensitivity(self.point, self.tangents, None)
