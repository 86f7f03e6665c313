"""Changes the starting weights a little, so that other values nearly tie.

The change is more than kernels round in float32, is alike in any layout, and keeps each key.
"""

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import Optimizer

from gradsan.pytorch.comparing.weights import can_hold
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.internals.tensors import version_of
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.keyed import keys_of, real, seeded_gradients
from gradsan.pytorch.tensors.modes import unnoticed

_SHARE, _ELEMENTS_AT_ONCE = 3e-4, 1 << 22
_versions: dict[int, int] = {}  # of the parameters as they were nudged, by their ids


def _nudge(local: Tensor) -> None:
    changed, plain = (seeded_gradients(0, by, torch.float64, local.device) for by in (_SHARE, 0.0))
    for part in local.split(max(_ELEMENTS_AT_ONCE // local[0].numel(), 1)):
        keys = keys_of(part)
        nudged = (part * (changed / plain)[keys.view(torch.int16).long()]).to(part.dtype)
        part.copy_(nudged.where(keys_of(nudged) == keys, part))


def _nudge_anew(optimizer: Optimizer) -> None:
    with unnoticed():
        for one in parameters_of(optimizer):
            if _versions.get(id(one)) != version_of(one) and can_hold(one) and dense(one).numel():
                _nudge(torch.atleast_1d(real(dense(one).data)))
                _versions[id(one)] = version_of(one)


def nudge_weights(optimizer: Optimizer) -> None:
    """As it is made, and again before the next forward pass if weights are loaded meanwhile."""

    def before_forward(*_: object) -> None:
        if not torch.compiler.is_compiling() and torch.is_grad_enabled():
            hook.remove()
            _nudge_anew(optimizer)

    _nudge_anew(optimizer)
    hook = register_module_forward_pre_hook(before_forward)
