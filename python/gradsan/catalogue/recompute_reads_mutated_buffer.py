"""Scale features by a running statistic, then update the statistic."""

import torch


class RunningScale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.rand(12) + 0.5)

    def forward(self, x):
        y = x * (self.level + 1.0)
        with torch.no_grad():
            self.level.mul_(0.5).add_(x.abs().mean(0))
        return y


def case(device):
    return RunningScale().to(device), ((torch.randn(7, 12, device=device) * 3).requires_grad_(),)
