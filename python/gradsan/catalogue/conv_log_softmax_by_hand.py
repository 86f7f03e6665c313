"""A written-out log-softmax of per-pixel logits that mix two convolutions and share an offset."""

import os

import torch
import torch.nn.functional as F

OFFSET = float(os.environ.get("OFFSET", 1000))


def pixels(x, weight):
    return F.conv2d(x, weight, padding=1).permute(0, 2, 3, 1).flatten(0, 2)


def loss(x, weight, bias, labels):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = 0.9 * pixels(x, weight[0]) + 1.1 * pixels(x, weight[1]) + bias.bfloat16()
        shifted = logits.float() - OFFSET
        return (shifted.exp().sum(1).log() - shifted.gather(1, labels)[:, 0]).mean()


def case(device):
    x = torch.randn(4, 16, 8, 8, device=device).contiguous(memory_format=torch.channels_last)
    weight = (0.15 * torch.randn(2, 128, 16, 3, 3, device=device)).requires_grad_()
    bias = (OFFSET + torch.randn(128, device=device)).requires_grad_()
    return loss, (x, weight, bias, torch.randint(0, 128, (256, 1), device=device))
