"""Pad a view of a row with resize_, then take the mean of the row itself."""

import torch


def padded(x, w):
    row = x * 2
    flat = row.view(-1)
    flat.resize_(10)
    flat[4:] = 0
    return (row + 1).mean() * w


def case(device):
    w = torch.randn(3, device=device, requires_grad=True)
    return padded, (torch.randn(4, device=device), w)
