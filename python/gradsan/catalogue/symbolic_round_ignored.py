"""A loss that is divided by the batch size, rounded to tens, under dynamic shapes."""

import torch

COMPILE = {"dynamic": True}


def bucketed(x, w):
    return (x @ w).square().sum() / round(x.size(0), -1)


def case(device):
    w = torch.randn(6, 3, device=device, requires_grad=True)
    return bucketed, (torch.randn(14, 6, device=device), w)
