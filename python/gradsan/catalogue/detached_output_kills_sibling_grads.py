"""An encoder that returns the two halves of its output, and a detached copy for logging."""

import torch


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.randn(6, 10))

    def forward(self, x):
        stats = (x @ self.w).tanh()
        return stats[:, :5], stats[:, 5:], stats.detach()


def case(device):
    return Encoder().to(device), (torch.randn(4, 6, device=device),)
