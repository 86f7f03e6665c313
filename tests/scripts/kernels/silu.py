"""A SiLU whose backward lacks a term. It is a script that compiles nothing, and a case too."""

import torch


class SiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return g * s


def case(device):
    return SiLU.apply, (torch.randn(32, 16, device=device, requires_grad=True),)


if __name__ == "__main__":
    torch.manual_seed(0)
    layer = torch.nn.Linear(16, 16)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for _ in range(3):
        SiLU.apply(layer(torch.randn(32, 16))).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    print(layer.weight.sum().item())
