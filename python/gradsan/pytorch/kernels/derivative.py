"""Whether the backward of a kernel is the derivative of its forward."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import Comparison, Verdict
from gradsan.pytorch.kernels.attributes import is_real
from gradsan.pytorch.kernels.body import Body, differentiate
from gradsan.pytorch.kernels.calls import Run, Tensors
from gradsan.pytorch.kernels.reruns import (
    GPU_ROUNDING,
    SAME_FUNCTION,
    KernelFault,
    KernelReruns,
    agree,
)
from gradsan.pytorch.kernels.slopes import Slopes, nearby
from gradsan.pytorch.tensors.stats import stats_of

STAIRCASE = "piecewise constant"
BY_FORWARD = "the derivative of the kernel's forward"
_ACQUITTING_SHARE = 0.25  # of the error that the body shows


def _is_among(tensor: Tensor, outputs: Tensors) -> bool:
    alike = (one for one in outputs.values() if one.numel() == tensor.numel())
    return any(torch.equal(one.flatten(), tensor.flatten().to(one.dtype)) for one in alike)


class Derivative:
    def __init__(self, reruns: KernelReruns) -> None:
        self._reruns, self._call = reruns, reruns.call
        self.untold: list[int] = []  # the inputs on whose gradients nothing had power
        self._multiples: list[int] = []  # those whose gradients are off by a factor at most
        self.has_stairs = False

    def _body_at(self, point: Tensors, outputs: Tensors) -> Body | None:
        """In float64, if it is the same function there."""
        dtype = torch.float64 if self._call.device.type in ("cpu", "cuda") else torch.float32
        wide = {place: one.to(dtype) if is_real(one) else one for place, one in point.items()}
        body = differentiate(self._call, wide, self._reruns.tangents, dtype)
        return body if body and agree(outputs, body.run.outputs, SAME_FUNCTION) else None

    def _eagers_error(self, truth: Tensors) -> dict[int, float]:
        body = differentiate(self._call, self._reruns.point, self._reruns.tangents, None)
        gradients = body.run.gradients if body else {}
        return {place: stats_of(one, truth[place]).distance for place, one in gradients.items()}

    def _agrees(self, run: Run, body: Body | None) -> bool:
        return bool(
            body
            and self._reruns.comparison(run.gradients, body.run.gradients).judge() == Verdict.PASS
        )

    def disagreements(self) -> Iterator[KernelFault]:
        reruns = self._reruns
        body = self._body_at(reruns.point, reruns.run.outputs)
        if body and self._agrees(reruns.run, body):
            near = nearby(self._call, reruns.point)
            run = self._call.run(near, reruns.tangents)
            if self._agrees(run, self._body_at(near, run.outputs)):
                return
        dtype, point, wide = reruns.width
        near = nearby(self._call, point)
        run = self._call.run(near, reruns.tangents, dtype)
        # Half precision has ties at any point, which two right derivatives may break differently.
        exact = (
            body
            and (dtype or self._call.precision).itemsize > 2
            and self._body_at(near, run.outputs)
        )
        if exact:
            floors = (
                lambda: reruns.cancellation(run.gradients, dtype),
                lambda: reruns.sensitivity(near, reruns.tangents, dtype) if dtype is None else {},
            )
            comparison = reruns.comparison(run.gradients, exact.run.gradients, *floors)
        if not exact or comparison.judge().is_wrong:
            # C++ can write to a tensor unseen, so forward itself must not side with backward.
            slopes = self._by_slopes(near, run, dtype)
            if not exact or self._acquits(slopes, comparison):
                comparison = slopes
        self.untold = [
            place for k, place in enumerate(self._call.varied) if not comparison.tells(k)
        ]
        yield KernelFault("wrong-derivative", comparison, BY_FORWARD)
        if dtype is not None:
            comparison = reruns.comparison(
                reruns.run.gradients,
                wide.gradients,
                reruns.true_zeros,
                lambda: reruns.sensitivity(point, reruns.tangents, dtype),
                lambda: self._eagers_error(body.run.gradients) if body else reruns.own_floor,
            )
            # Each kernel rounds its intermediates in a way of its own, so only a fault counts.
            if comparison.judge() == Verdict.FAULT:
                against = f"the same kernel in {str(dtype).removeprefix('torch.')}"
                yield KernelFault("narrow-accumulator", comparison, against)

    def _acquits(self, slopes: Comparison, body: Comparison) -> bool:
        wrong = [k for k, verdict in enumerate(body.verdicts) if verdict.is_wrong]
        return all(slopes.error(k) < _ACQUITTING_SHARE * body.error(k) for k in wrong)

    def _by_slopes(self, point: Tensors, run: Run, dtype: torch.dtype | None) -> Comparison:
        runs = [(self._reruns.tangents, run.gradients)]
        if sum(one.numel() for one in self._reruns.tangents.values()) > 1:
            tangents = self._reruns.random_tangents(1)
            runs.append((tangents, self._call.run(point, tangents, dtype).gradients))
        slopes = Slopes(self._call, point, dtype)
        floors = self._reruns.cancellation(run.gradients, dtype)
        comparison, along = self._reruns.empty_comparison(), self._reruns.empty_comparison()
        for k, place in enumerate(self._call.varied):
            claims = [(tangents, gradients[place]) for tangents, gradients in runs]
            count, floor = point[place].numel(), floors[place]
            if self._call.device.type != "cpu":
                floor = max(floor, GPU_ROUNDING * stats_of(claims[0][1], claims[0][1]).norm)
            ladder = slopes.ladder(place, claims, floor)
            ladder.offer(comparison.handle, k, count)
            self._multiples += [place] * ladder.is_a_multiple()
            if ladder.height() > 1 and not comparison.judge().is_wrong:
                # On average a staircase has the slope that its surrogate claims.
                self.has_stairs |= dtype == torch.float64 and slopes.has_jumps(place)
                slopes.ladder(place, claims, floor, aligned=True).offer(along.handle, k, count)
        comparison.judge()
        return along if along.judge().is_wrong and not comparison.judge().is_wrong else comparison

    def of_one_call(self) -> tuple[KernelFault, bool]:
        """For a forward that does not repeat: both references come from one call of its body."""
        body = self._call.kernel.origin.operator is None and differentiate(
            self._call, self._reruns.point, self._reruns.tangents, None
        )
        if not body:
            raise ObstacleError("its forward gives other results each time")
        claims, truth = body.claims(), body.run.gradients
        comparison = self._reruns.comparison(
            claims, truth, lambda: self._reruns.cancellation(truth, None)
        )
        is_flat = any(not one.any() for one in truth.values())
        return KernelFault("wrong-derivative", comparison, BY_FORWARD), body.has_stairs or is_flat

    def surrogate(self, comparison: Comparison) -> str | None:
        """What forward is, if that makes another backward deliberate."""
        pairs = zip(self._call.varied, comparison.verdicts, strict=True)
        wrong = [place for place, verdict in pairs if verdict.is_wrong]
        # A gain of 1 makes forward the identity at the real point alone.
        near = nearby(self._call, self._reruns.width.point)
        outputs = self._call.run(near, self._reruns.tangents, self._reruns.width.dtype).outputs
        if all(_is_among(near[place], outputs) for place in wrong):
            return "the identity"
        slopes = Slopes(self._call, near, self._reruns.width.dtype)
        wrong = [place for place in wrong if place not in self._multiples]
        return STAIRCASE if any(map(slopes.has_jumps, wrong)) else None
