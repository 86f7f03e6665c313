"""Whether a step turns finite weights into NaN or infinity.

Each scan leaves the largest magnitude of each weight on its device. Reading that waits for the
device, so it is put off until a step that is checked.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.core.judge import Verdict
from gradsan.core.native import Entry
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.internals.tensors import largest_magnitudes
from gradsan.pytorch.steps.findings import Line, cause_at, declared, likeness, listed
from gradsan.pytorch.steps.values import values_of

NON_FINITE = "non-finite-weights"
_KEPT_BYTES, _KEPT_OF_A_MODEL, _MOST_KEPT = 32768, 4, 64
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
    is_spoilt: bool = False


class _Scan(NamedTuple):
    step: int
    is_after: bool
    weights: list[_Weight]
    magnitudes: Tensor


class NonFinite:
    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
        self._weights: dict[tuple[int, str], _Weight] = {}  # An id alone may be used again.
        self._unread: list[_Scan] = []
        # Views of a few small weights, for the last scan: the job may have dropped its model.
        self._kept: collections.deque[tuple[_Weight, Tensor]] = collections.deque(maxlen=_MOST_KEPT)
        self._cause: Entry | None = None  # of the first NaN, from which the others follow

    @property
    def is_on_host(self) -> bool:
        """Whether reading would wait for nothing."""
        return all(scan.magnitudes.is_cpu for scan in self._unread)

    def _weight_of(self, parameter: Tensor) -> _Weight | None:
        return self._weights.get((id(parameter), self._name_of(parameter)))

    def scan(self, parameters: Sequence[Tensor], step: int, *, is_after: bool) -> int:
        """Before or after that step's update. Returns how many bytes it reads on a device."""
        pairs, small = [], []
        for parameter in parameters:
            if (values := values_of(parameter)) is None:
                continue
            if (weight := self._weight_of(parameter)) is None:
                weight = _Weight(self._name_of(parameter), likeness(parameter))
                self._weights[id(parameter), weight.name] = weight
                if (
                    values.nbytes <= _KEPT_BYTES
                    and values.untyped_storage().nbytes() <= _KEPT_BYTES
                ):
                    small.append((weight, values.detach()))
            pairs.append((weight, values))
        self._kept += small[:: max(len(small) // _KEPT_OF_A_MODEL, 1)]
        return self._scan(pairs, step, is_after)

    def scan_kept(self, step: int) -> None:
        held = [(weight, view) for weight, view in self._kept if values_of(view) is not None]
        self._scan(held, step, False)
        self._kept.clear()

    def _scan(self, pairs: Sequence[tuple[_Weight, Tensor]], step: int, is_after: bool) -> int:
        groups: dict[Any, list[tuple[_Weight, Tensor]]] = {}
        for weight, values in pairs:
            if not weight.is_spoilt:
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
        for moment, group in itertools.groupby(scans, key=lambda scan: scan[:2]):
            spoilt: list[tuple[_Weight, float]] = []
            for scan in group:
                for weight, size in zip(scan.weights, scan.magnitudes.tolist(), strict=True):
                    in_this_step = weight.finite_at == (scan.step, False) and scan.is_after
                    # Between steps, a script may set a weight to infinity to mask something.
                    counts = in_this_step or (weight.finite_at and math.isnan(size))
                    if math.isfinite(size):
                        weight.finite_at = (scan.step, scan.is_after)
                    elif counts and not weight.is_spoilt:
                        weight.is_spoilt = True
                        spoilt.append((weight, size))
            if spoilt:
                updated = held if moment == (step, True) else ()
                yield self._finding(spoilt, scan, updated, pass_line, step_line)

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
        identities = {id(weight) for weight, _ in spoilt}
        gradients = [values_of(one.grad) for one in held if id(self._weight_of(one)) in identities]
        if first >= last and (known := [one for one in gradients if one is not None]):
            is_finite = all(torch.isfinite(largest_magnitudes([one])) for one in known)
            message, line = (_BY_UPDATE, step_line) if is_finite else (_BY_GRADIENT, line)
        what = "NaN" if any(math.isnan(size) for _, size in spoilt) else "infinity"
        named = {weight.name: weight.like for weight, _ in spoilt}
        message = message.format(step=last, since=first, names=listed([*named]), what=what)
        cause = self._cause = self._cause or cause_at(line, NON_FINITE, message)
        return declared(named, f"it became {what}", max(last, 0), cause, Verdict.FAULT, "state")
