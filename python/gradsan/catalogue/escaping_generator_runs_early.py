"""An uncompiled loop updates a state between the readouts that a compiled function streams."""

import torch


def readouts(state, w):
    def stream():
        for _ in range(3):
            yield (state.clone() @ w).tanh()

    return stream()


@torch.compiler.disable(recursive=False)
def rollout(x, w):
    state, total = x.clone(), 0
    for y in readouts(state, w):
        total = total + y
        state.mul_(0.5)
    return total


def case(device):
    w = torch.randn(6, 3, device=device, requires_grad=True)
    return (lambda *a: rollout(*a)), (torch.randn(5, 6, device=device), w)
