"""Overwrite the first time steps of a sequence with a prefix, then sum over time."""

import torch


def pooled(seq, prefix):
    return seq.slice_scatter(prefix, dim=1, start=0, end=3).sum(1)


def case(device):
    arguments = (
        torch.randn(5, 11, 20, device=device, requires_grad=True),
        torch.randn(5, 3, 20, device=device, requires_grad=True),
    )
    return pooled, arguments
