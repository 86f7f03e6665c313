"""An MLP with dropout, compiled with a zero activation-memory budget."""

import torch
import torch._functorch.config

COMPILE = {"options": {"fallback_random": True}}


def mlp(x, up, down):
    return torch.nn.functional.dropout((x @ up).tanh(), 0.4) @ down


# An uncompiled wrapper keeps the global setting local to this case.
@torch.compiler.disable(recursive=False)
def frugal(*args):
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        return mlp(*args)


def case(device):
    arguments = tuple(
        (torch.randn(s, device=device) / 2).requires_grad_() for s in [(9, 12), (12, 40), (40, 5)]
    )
    return (lambda *a: frugal(*a)), arguments
