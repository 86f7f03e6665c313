"""Slot-style attention: the softmax normalises over the queries."""

import torch


def slots(q, k, v):
    return (torch.matmul(q, k.transpose(-2, -1)) / 4.0).softmax(dim=-2).matmul(v)


def case(device):
    arguments = tuple(
        torch.randn(2, 3, n, 16, device=device, requires_grad=True) for n in (5, 9, 9)
    )
    return slots, arguments
