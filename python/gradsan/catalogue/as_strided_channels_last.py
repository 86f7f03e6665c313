"""Overlapping windows read with as_strided from a rolled channels-last feature map."""

import torch


def windows(fm):
    return fm.roll(-1, 0).as_strided((6, 9), (3, 1), 0)


def case(device):
    arguments = (
        torch.randn(2, 6, 3, 4, device=device)
        .contiguous(memory_format=torch.channels_last)
        .requires_grad_(),
    )
    return windows, arguments
