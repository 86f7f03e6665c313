"""The programs of `gradsan demo`: pairs of losses whose gradients must be equal."""

import torch
import torch.nn.functional as F
from torch import Tensor

TARGET = 3


def library_loss(x: Tensor, weight: Tensor, bias: Tensor, *, logged: bool) -> Tensor:
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = F.conv2d(x, weight, bias, padding=1).flatten(1)
        log_probs = F.log_softmax(logits.float(), 1)
        loss = -log_probs.select(1, TARGET).mean()
        return loss + (log_probs.exp() * log_probs).mean().detach() if logged else loss


def library_arguments(device: str, offset: float) -> tuple[Tensor, ...]:
    x = torch.randn(16, 16, 16, 16, device=device)
    weight = 0.15 * torch.randn(32, 16, 3, 3, device=device)
    bias = offset + torch.randn(32, device=device)
    return x, weight.requires_grad_(), bias.requires_grad_()


def pixels(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(x, weight, padding=1).permute(0, 2, 3, 1).flatten(0, 2)


def handwritten_loss(
    x: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, *, logged: bool
) -> Tensor:
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = 0.9 * pixels(x, weight[0]) + 1.1 * pixels(x, weight[1]) + bias.bfloat16()
        shifted = logits.float() - offset
        loss = (shifted.exp().sum(1).log() - shifted[:, TARGET]).mean()
        return loss + shifted.var(0).mean().detach() if logged else loss


def handwritten_arguments(device: str, offset: float) -> tuple[Tensor, ...]:
    x = torch.randn(4, 16, 8, 8, device=device).contiguous(memory_format=torch.channels_last)
    weight = 0.15 * torch.randn(2, 128, 16, 3, 3, device=device)
    bias = offset + torch.randn(128, device=device)
    return (
        x,
        weight.requires_grad_(),
        bias.requires_grad_(),
        torch.tensor(float(offset), device=device),
    )
