"""Directional derivative through a spike function with a surrogate forward-mode rule."""

import torch


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(v):
        return torch.tanh(8 * v)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_forward(inputs[0])
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, g):
        return g / (1 + ctx.saved_tensors[0].abs())

    @staticmethod
    def jvp(ctx, t):
        return t / (1 + ctx.saved_tensors[0].abs())


def slope(v, direction):
    return torch.func.jvp(Spike.apply, (v,), (direction,))[1]


def case(device):
    return slope, (torch.randn(5, 7, device=device), torch.randn(5, 7, device=device))
