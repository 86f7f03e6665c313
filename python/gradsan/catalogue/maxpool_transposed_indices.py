"""Adaptive max pooling of a spectrogram whose time and frequency axes are swapped."""

import torch
import torch.nn.functional as F


def pool(spec):
    return F.adaptive_max_pool2d(spec.transpose(2, 3), 3)


def case(device):
    return pool, (torch.randn(2, 3, 18, 18, device=device, requires_grad=True),)
