"""A decoder unpools with the indices of windows that overlap."""

import torch
import torch.nn.functional as F


def decode(code, indices):
    return F.max_unpool2d(code, indices, 3, 1)


def case(device):
    _, indices = F.max_pool2d(torch.randn(1, 2, 8, 8, device=device), 3, 1, return_indices=True)
    return decode, (torch.randn(indices.shape, device=device, requires_grad=True), indices)
