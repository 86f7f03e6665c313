"""Whether a step turns finite weights into NaN or infinity.

Each scan leaves the largest magnitude of each weight on its device. Reading that waits for the
device, so it is put off until a step that is checked.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.core.judge import Verdict
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.internals.tensors import largest_magnitudes
from gradsan.pytorch.steps.findings import Line, cause_at, declared, likeness, listed
from gradsan.pytorch.steps.values import values_of

NON_FINITE = "non-finite-weights"
_BY_GRADIENT = (
    "Step {step} turns {names} into {what}, since this backward pass gave a gradient that is not "
    "finite. Look for the root or the norm of 0, the logarithm of 0, or 0 times infinity. "
    "torch.autograd.set_detect_anomaly(True) names the operator."
)
_BY_UPDATE = (
    "Step {step} turns {names} into {what}, although the gradient is finite. Look at the learning "
    "rate, and at an epsilon that rounds to 0 in half precision."
)
_IN_A_STEP = "Step {step} turns {names} into {what}. "
_IN_BETWEEN = "Between steps {since} and {step}, {names} turned into {what}. "
_ADVICE = "torch.autograd.set_detect_anomaly(True) names the operator, if a gradient is the cause."


@dataclasses.dataclass
class _Weight:
    name: str
    like: Any
    finite_at: tuple[int, bool] | None = None  # a step, and whether that was after its update


class _Scan(NamedTuple):
    step: int
    is_after: bool
    weights: list[_Weight]
    magnitudes: Tensor


class NonFinite:
    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
        self._weights: dict[int, _Weight] = {}
        self._unread: list[_Scan] = []
        self.has_found = False

    @property
    def is_on_host(self) -> bool:
        """Whether reading would wait for nothing."""
        return all(scan.magnitudes.is_cpu for scan in self._unread)

    def knows(self, parameter: Tensor) -> bool:
        return id(parameter) in self._weights

    def scan(self, parameters: Sequence[Tensor], step: int, *, is_after: bool) -> int:
        """Before or after that step's update. Returns how many bytes it reads on a device."""
        groups: dict[Any, list[tuple[_Weight, Tensor]]] = {}
        for parameter in () if self.has_found else parameters:
            if (values := values_of(parameter)) is not None:
                if (weight := self._weights.get(id(parameter))) is None:
                    weight = _Weight(self._name_of(parameter), likeness(parameter))
                    self._weights[id(parameter)] = weight
                groups.setdefault((values.device, values.dtype), []).append((weight, values))
        for group in groups.values():
            weights, tensors = map(list, zip(*group, strict=True))
            self._unread.append(_Scan(step, is_after, weights, largest_magnitudes(tensors)))
        return sum(one.nbytes for group in groups.values() for _, one in group if not one.is_cpu)

    def judge(
        self, step: int, held: Sequence[Tensor], pass_line: Line | None, step_line: Line | None
    ) -> Iterator[Judged]:
        """`held` are the parameters that `step` has just updated, if it has."""
        scans, self._unread = self._unread, []
        spoilt: list[tuple[_Weight, float]] = []
        for place, scan in enumerate(scans):
            for weight, size in zip(scan.weights, scan.magnitudes.tolist(), strict=True):
                in_this_step = weight.finite_at == (scan.step, False) and scan.is_after
                if math.isfinite(size):
                    weight.finite_at = (scan.step, scan.is_after)
                # Between steps, a script may set a weight to infinity to mask something.
                elif weight.finite_at and (in_this_step or math.isnan(size)):
                    spoilt.append((weight, size))
            is_last_of_moment = scans[place + 1 : place + 2] == [] or (
                scans[place + 1][:2] != scan[:2]
            )
            if spoilt and is_last_of_moment:
                self.has_found = True
                is_now = (scan.step, scan.is_after) == (step, True)
                yield self._finding(spoilt, scan, held if is_now else (), pass_line, step_line)
                return

    def _finding(
        self,
        spoilt: list[tuple[_Weight, float]],
        scan: _Scan,
        held: Sequence[Tensor],
        pass_line: Line | None,
        step_line: Line | None,
    ) -> Judged:
        since, was_after = max(weight.finite_at or (0, False) for weight, _ in spoilt)
        first, last = since + was_after, scan.step - (not scan.is_after)
        message = (_IN_A_STEP if first >= last else _IN_BETWEEN) + _ADVICE
        line = pass_line or step_line
        gradients = [
            values_of(one.grad)
            for one in held
            if any(self._weights.get(id(one)) is weight for weight, _ in spoilt)
        ]
        if first >= last and (known := [one for one in gradients if one is not None]):
            is_finite = all(torch.isfinite(largest_magnitudes([one])) for one in known)
            message, line = (_BY_UPDATE, step_line) if is_finite else (_BY_GRADIENT, line)
        what = "NaN" if any(math.isnan(size) for _, size in spoilt) else "infinity"
        named = {weight.name: weight.like for weight, _ in spoilt}
        message = message.format(step=last, since=first, names=listed([*named]), what=what)
        cause = cause_at(line, NON_FINITE, message)
        return declared(named, f"it became {what}", max(last, 0), cause, Verdict.FAULT, "state")
