"""A patch is written into a learned canvas through strides."""

import torch


def paste(canvas, patch):
    return torch.as_strided_scatter(canvas, patch, (2, 2), (1, 2))


def case(device):
    return paste, tuple(torch.randn(n, n, device=device, requires_grad=True) for n in (3, 2))
