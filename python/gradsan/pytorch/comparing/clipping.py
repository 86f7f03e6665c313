"""Whether an optimizer clips its gradients inside its step.

It then also clips the seeded ones, which a script that clips before the step does not.
"""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.keyed import real

# A fused optimizer leaves the gradients as they are, so only the name of a setting tells.
_LIMIT = re.compile(r"max_(grad_)?norm|clip_?(grad_?)?norm|clip_grad|grad_clip(_norm)?")
_GRADIENTS, _ELEMENTS = 4, 64  # that are looked at


def _first_elements(parameter: Tensor) -> Tensor:
    if parameter.grad is None or parameter.grad.is_sparse:
        return torch.zeros(0, device="cpu")
    return real(dense(parameter.grad)).flatten()[:_ELEMENTS].to("cpu", torch.float32, copy=True)


class Clipping:
    """Is made as a step begins, with the parameters that have its gradients."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        largest = sorted(parameters, key=lambda one: -dense(one).numel())[:_GRADIENTS]
        self._before = [(one, _first_elements(one)) for one in largest]

    def happened(self, optimizer: Optimizer) -> bool:
        """As the step ends."""
        for settings in (vars(optimizer), *optimizer.param_groups):
            for name, value in settings.items():
                if _LIMIT.fullmatch(str(name)) and isinstance(value, int | float) and value > 0:
                    return True
        return any(_has_shrunk(before, _first_elements(one)) for one, before in self._before)


def _has_shrunk(before: Tensor, after: Tensor) -> bool:
    """By one factor, as far as bfloat16 can show it."""
    if before.shape != after.shape:
        return False
    factor = after.norm() / before.norm()
    return bool(0 < factor < 1) and torch.allclose(after, factor * before, rtol=0.02, atol=0)
