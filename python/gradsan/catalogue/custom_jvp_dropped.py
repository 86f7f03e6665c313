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


# The gain leaves a gradient to check in versions that run the jvp itself eagerly.
def slope(v, direction, gain):
    return gain * torch.func.jvp(Spike.apply, (v,), (direction,))[1]


def case(device):
    v, direction = torch.randn(5, 7, device=device), torch.randn(5, 7, device=device)
    return slope, (v, direction, torch.ones(7, device=device, requires_grad=True))
