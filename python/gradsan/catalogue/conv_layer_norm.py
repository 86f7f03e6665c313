"""A loss on a convolution normalised over its channels."""

import os

import torch
import torch.nn.functional as F

OFFSET = float(os.environ.get("OFFSET", 1000))


def loss(x, weight, bias):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = F.conv2d(x, weight, bias, padding=1)
        normed = F.layer_norm(logits.float().movedim(1, -1), logits.shape[1:2])
        return normed[..., :5].pow(3).mean()


def case(device):
    x = torch.randn(16, 16, 16, 16, device=device)
    weight = (torch.randn(32, 16, 3, 3, device=device) * 0.15).requires_grad_()
    bias = (torch.randn(32, device=device) + OFFSET).requires_grad_()
    return loss, (x, weight, bias)
