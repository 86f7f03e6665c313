"""An uncompiled loop differentiates a Huber loss at several scales and returns the last loss."""

import torch
import torch.nn.functional as F


def robust(pred, goal, s):
    return F.huber_loss(pred * s, goal, delta=s + 0.05)


@torch.compiler.disable(recursive=False)
def schedule(pred, goal):
    for s in (0.2, 0.5, 1.1):
        torch.autograd.grad(robust(pred, goal, s), pred)
    return robust(pred, goal, 2.3)


def case(device):
    arguments = (
        torch.randn(8, 6, device=device, requires_grad=True),
        3 * torch.randn(8, 6, device=device),
    )
    return (lambda *a: schedule(*a)), arguments
