"""The spectrum of a learned matrix that nothing keeps symmetric."""

import torch


def spectrum(matrix):
    return torch.linalg.eigvalsh(matrix)


def case(device):
    return spectrum, (torch.randn(5, 5, device=device, requires_grad=True),)
