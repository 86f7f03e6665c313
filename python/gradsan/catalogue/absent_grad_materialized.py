"""A custom Function whose backward serves whichever of its two outputs was used."""

import torch


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(h)
        return h.sin(), h.cos()

    @staticmethod
    def backward(ctx, first, second):
        (h,) = ctx.saved_tensors
        return first * h.cos() if second is None else -second * h.sin()


def first_only(x, w):
    return Pair.apply(x @ w)[0]


def case(device):
    w = torch.randn(6, 3, device=device, requires_grad=True)
    return first_only, (torch.randn(5, 6, device=device), w)
