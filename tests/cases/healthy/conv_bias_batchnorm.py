"""Two biased convolutions, each followed by BatchNorm and ReLU, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
        )
        self.head = nn.Linear(32, 10)

    def forward(self, img, labels):
        with torch.autocast(img.device.type, torch.bfloat16):
            return F.cross_entropy(self.head(self.body(img).mean((2, 3))), labels)


def case(device):
    model = Net().to(device)
    arguments = (
        torch.randn(16, 3, 16, 16, device=device),
        torch.randint(0, 10, (16,), device=device),
    )
    return model, arguments
