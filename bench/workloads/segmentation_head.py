"""A segmentation head: a convolution over 16×64×256×256 features, then a per-pixel loss."""

import torch
import torch.nn.functional as F

CLASSES = 21


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(64, CLASSES, 3, padding=1)

    def forward(self, features, labels):
        with torch.autocast(features.device.type, torch.bfloat16):
            return F.nll_loss(F.log_softmax(self.conv(features).float(), 1), labels)


def case(device):
    features = torch.randn(16, 64, 256, 256, device=device)
    return Head().to(device), (features, torch.randint(0, CLASSES, (16, 256, 256), device=device))
