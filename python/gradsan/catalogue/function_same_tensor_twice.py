"""A self-similarity loss built on a custom autograd Function for pairwise dot products."""

import torch
import torch.nn.functional as F


class Pairwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, left, right):
        ctx.save_for_backward(left, right)
        return left @ right.t()

    @staticmethod
    def backward(ctx, up):
        left, right = ctx.saved_tensors
        return up @ right, up.t() @ left


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = torch.nn.Linear(48, 32)

    def forward(self, x, partner):
        z = F.normalize(self.encode(x), dim=-1)
        return F.cross_entropy(Pairwise.apply(z, z) * 4, partner)


def case(device):
    return Net().to(device), (torch.randn(64, 48, device=device), torch.randperm(64, device=device))
