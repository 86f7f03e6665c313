"""A segmentation net of 24 convolutions, whose head has the split rounding of its logits."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(4, width)

    def forward(self, x):
        return x + 0.2 * self.norm(self.conv(x)).relu()


class Net(nn.Module):
    def __init__(self, width=16, classes=128):
        super().__init__()
        self.trunk = nn.Sequential(*(Block(width) for _ in range(22)))
        self.near, self.far = (nn.Conv2d(width, classes, 3, padding=1, bias=False) for _ in "ab")
        self.prior = nn.Parameter(1000 + torch.randn(classes))

    def forward(self, x, labels):
        with torch.autocast(x.device.type, torch.bfloat16):
            features = self.trunk(x)
            near = self.near(features).permute(0, 2, 3, 1).flatten(0, 2)
            far = self.far(features).permute(0, 2, 3, 1).flatten(0, 2)
            logits = 0.9 * near + 1.1 * far + self.prior.bfloat16()
            shifted = logits.float() - 1000
            return (shifted.exp().sum(1).log() - shifted.gather(1, labels)[:, 0]).mean()


def case(device):
    x = torch.randn(4, 16, 8, 8, device=device).contiguous(memory_format=torch.channels_last)
    return Net().to(device), (x, torch.randint(0, 128, (256, 1), device=device))
