"""A frozen backbone with a fresh low-rank adapter and a spare head, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = (
            nn.Sequential(nn.Linear(40, 64), nn.BatchNorm1d(64), nn.GELU())
            .requires_grad_(False)
            .eval()
        )
        self.base = nn.Linear(64, 64).requires_grad_(False)
        self.down, self.up = nn.Linear(64, 4, bias=False), nn.Linear(4, 64, bias=False)
        nn.init.zeros_(self.up.weight)
        self.head, self.spare_head = nn.Linear(64, 5), nn.Linear(64, 3)

    def forward(self, x, labels):
        with torch.autocast(x.device.type, torch.bfloat16):
            h = self.backbone(x)
            return F.cross_entropy(
                self.head(F.gelu(self.base(h) + 2 * self.up(self.down(h)))), labels
            )


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(32, 40, device=device), torch.randint(0, 5, (32,), device=device))
    return model, arguments
