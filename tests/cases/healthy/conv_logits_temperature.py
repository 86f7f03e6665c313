"""Per-pixel loss on convolution logits that share an offset of 1000, divided by a temperature."""

import torch
import torch.nn.functional as F


def loss(x, weight, bias, labels):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = F.conv2d(x, weight, bias, padding=1) / 0.7
        return F.nll_loss(F.log_softmax(logits.float(), dim=1), labels)


def case(device):
    x = torch.randn(8, 16, 16, 16, device=device)
    weight = (0.15 * torch.randn(32, 16, 3, 3, device=device)).requires_grad_()
    bias = (1000 + torch.randn(32, device=device)).requires_grad_()
    return loss, (x, weight, bias, torch.randint(0, 32, (8, 16, 16), device=device))
