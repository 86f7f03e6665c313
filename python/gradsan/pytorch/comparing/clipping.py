"""Whether an optimizer clips its gradients inside its step.

It then clips the seeded ones in place of the real ones, unlike a script that clips before the step.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.native import Entry
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.keyed import real

_NAME_OF_A_LIMIT = re.compile(
    r"max_(grad_?)?norm|(grad_?)?clip(ping)?(_?grad)?(_?(norm|value|val))?|gradient_clip\w*"
)
_NO_LIMIT = 1e6  # or more, or 0, turns clipping off
_UNKNOWN = -1.0
_GRADIENTS, _ELEMENTS = 4, 64  # that are looked at


def _is_a_limit(name: Any, value: Any) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and bool(_NAME_OF_A_LIMIT.fullmatch(str(name)))


def is_turned_off(name: Any, value: Any) -> bool:
    """Whether this setting is a limit that does nothing."""
    return _is_a_limit(name, value) and not 0 < value < _NO_LIMIT


def _first_elements(parameter: Tensor) -> Tensor:
    if parameter.grad is None or parameter.grad.is_sparse:
        return torch.zeros(0, device="cpu")
    return real(dense(parameter.grad)).flatten()[:_ELEMENTS].to("cpu", torch.float32, copy=True)


class Clipping:
    """Of one optimizer. A fused one leaves the gradients as they are, so only a setting tells."""

    def __init__(self) -> None:
        self._limit: float | None = None
        self._by: str | None = None
        self._before: list[tuple[Tensor, Tensor]] = []
        self._has_shrunk = self._has_turned = False

    def hear(self, limit: float, by: str | None = None) -> None:
        """Of one that it clips to, by "norm" or by "value"."""
        if 0 < limit < _NO_LIMIT:
            self._limit, self._by = float(limit), by or self._by

    def begin(self, parameters: Sequence[Tensor]) -> None:
        """With those that have the step's gradients."""
        largest = sorted(parameters, key=lambda one: -dense(one).numel())[:_GRADIENTS]
        self._before = [(one, _first_elements(one)) for one in largest]

    def end(self, optimizer: Optimizer) -> Entry:
        """The `clip` and `clip_by` of src/record/sketched.h."""
        for settings in (vars(optimizer), *optimizer.param_groups):
            for name, value in settings.items():
                if _is_a_limit(name, value):
                    self.hear(value)
        for one, before in self._before:
            if (after := _first_elements(one)).shape == before.shape and after.any():
                factor = after.norm() / before.norm()
                self._has_shrunk |= bool(factor < 1)
                # Muon also writes to them, and at its first step that only scales them.
                self._has_turned |= not torch.allclose(after, factor * before, rtol=0.02, atol=0)
        self._before = []
        unknown = _UNKNOWN if self._has_shrunk and not self._has_turned else None
        return {"clip": self._limit or unknown, "clip_by": self._by}
