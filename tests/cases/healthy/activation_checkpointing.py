"""Regression loss of three checkpointed residual MLP blocks, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(48), nn.Linear(48, 128), nn.SiLU(), nn.Linear(128, 48))
            for _ in range(3)
        )
        self.head = nn.Linear(48, 4)

    def forward(self, x, goal):
        with torch.autocast(x.device.type, torch.bfloat16):
            for block in self.blocks:
                x = x + checkpoint(block, x, use_reentrant=False)
            return F.smooth_l1_loss(self.head(x).float(), goal)


def case(device):
    model = Net().to(device)
    arguments = (
        torch.randn(64, 48, device=device, requires_grad=True),
        torch.randn(64, 4, device=device),
    )
    return model, arguments
