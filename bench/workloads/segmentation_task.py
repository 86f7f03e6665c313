"""A small segmentation task that can be learnt, whose logits share the offset $OFFSET.

Each pixel's label is the largest channel of a fixed convolution. The loss takes the form that
splits its rounding on the device: `F.log_softmax` on a GPU, and one written out on a CPU.
"""

import os

import torch
import torch.nn.functional as F

OFFSET = float(os.environ.get("OFFSET", 1000))
CHANNELS, CLASSES, SHAPE = 8, 32, (4, 8, 8)


def by_pixel(maps):
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = torch.nn.Conv2d(CHANNELS, CLASSES, 3, padding=1, bias=False)
        self.narrow = torch.nn.Conv2d(CHANNELS, CLASSES, 1, bias=False)
        self.bias = torch.nn.Parameter(torch.full((CLASSES,), OFFSET))

    def forward(self, x, labels):
        with torch.autocast(x.device.type, torch.bfloat16):
            logits = by_pixel(self.wide(x)) + by_pixel(self.narrow(x)) + self.bias.bfloat16()
            if x.is_cuda:
                return F.nll_loss(F.log_softmax(logits.float(), 1), labels[:, 0])
            # The clamp keeps the sum finite however confident the model becomes.
            shifted = (logits.float() - OFFSET).clamp(max=80)
            return (shifted.exp().sum(1).log() - shifted.gather(1, labels)[:, 0]).mean()


def batches(device):
    teacher = torch.randn(CLASSES, CHANNELS, 3, 3, generator=torch.Generator().manual_seed(0))
    while True:
        x = torch.randn(SHAPE[0], CHANNELS, *SHAPE[1:])
        labels = by_pixel(F.conv2d(x, teacher, padding=1)).argmax(1, keepdim=True)
        yield x.to(device, memory_format=torch.channels_last), labels.to(device)


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=0.01)


def case(device):
    return Head().to(device), next(batches(device))
