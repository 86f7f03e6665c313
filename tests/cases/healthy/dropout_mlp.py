"""Classification loss of an MLP with two dropout layers, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(40, 128),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(128, 128),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(128, 10),
        )

    def forward(self, x, labels):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.cross_entropy(self.body(x), labels)


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(64, 40, device=device), torch.randint(0, 10, (64,), device=device))
    return model, arguments
