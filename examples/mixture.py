"""Two heads whose logits have drifted to 1000. Inductor gets its gradients wrong on a CPU."""

import torch


def loss(x, weight, bias):
    with torch.autocast(x.device.type, torch.bfloat16):
        logits = 0.9 * (x @ weight[0]) + 1.1 * (x @ weight[1]) + bias.bfloat16()
        shifted = logits.float() - 1000
        return (shifted.exp().sum(1).log() - shifted[:, 0]).mean()


def case(device):
    x = torch.randn(256, 64, device=device)
    weight = (0.2 * torch.randn(2, 64, 128, device=device)).requires_grad_()
    bias = (1000 + torch.randn(128, device=device)).requires_grad_()
    return loss, (x, weight, bias)
