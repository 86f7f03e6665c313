"""A layer that snapshots its running state and then advances it."""

import torch


def advance(prev, cur, x):
    prev[0:, :] = cur[0:, :]
    cur.add_(0.5)
    return x.tanh(), prev


def case(device):
    arguments = (
        torch.zeros(4, 6, device=device),
        torch.randn(4, 6, device=device),
        torch.randn(4, 6, device=device, requires_grad=True),
    )
    return advance, arguments
