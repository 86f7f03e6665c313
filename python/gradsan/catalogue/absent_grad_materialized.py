"""A custom Function whose backward averages the gradients of the outputs that were used."""

import torch


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.set_materialize_grads(False)
        return h.sin(), h.cos()

    @staticmethod
    def backward(ctx, first, second):
        given = [g for g in (first, second) if g is not None]
        return sum(given) / len(given)


def first_only(x, w):
    return Pair.apply(x @ w)[0]


def case(device):
    w = torch.randn(6, 3, device=device, requires_grad=True)
    return first_only, (torch.randn(5, 6, device=device), w)
