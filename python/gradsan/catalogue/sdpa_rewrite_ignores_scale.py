"""Multi-head attention with an additive mask and a non-default temperature."""

import torch


def attend(q, k, v, bias):
    return torch.softmax(q @ k.transpose(-2, -1) / 1.5 + bias, dim=-1) @ v


def case(device):
    arguments = (
        *(torch.randn(2, 3, 7, 16, device=device, requires_grad=True) for _ in range(3)),
        torch.randn(2, 1, 7, 7, device=device),
    )
    return attend, arguments
