"""An MLP that checks its activations in Python halfway through, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Linear(32, 96), nn.LayerNorm(96), nn.GELU())
        self.back = nn.Sequential(nn.Linear(96, 96), nn.Tanh(), nn.Linear(96, 12))

    def forward(self, x, tags):
        with torch.autocast(x.device.type, torch.bfloat16):
            h = self.front(x)
            if not torch.isfinite(h).all():
                h = h.nan_to_num()
            return F.binary_cross_entropy_with_logits(self.back(h), tags)


def case(device):
    model = Net().to(device)
    arguments = (
        torch.randn(48, 32, device=device),
        (torch.rand(48, 12, device=device) < 0.2).float(),
    )
    return model, arguments
