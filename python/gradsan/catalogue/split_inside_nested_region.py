"""A written-out log-softmax of logits that share an offset, in a region that is called twice."""

import torch

OFFSET = 1000


@torch.compiler.nested_compile_region
def head(h, weight, bias):
    logits = 0.9 * (h @ weight[0]) + 1.1 * (h @ weight[1]) + bias
    shifted = logits.float() - OFFSET
    return shifted.exp().sum(1).log() - shifted[:, 0]


def loss(x, gain, weight, bias):
    h, weight, bias = (x * gain).bfloat16(), weight.bfloat16(), bias.bfloat16()
    return (head(h, weight, bias) + head(-h, weight, bias)).mean()


def case(device):
    x = torch.randn(256, 64, device=device)
    gain = torch.ones(64, device=device, requires_grad=True)
    weight = (0.2 * torch.randn(2, 64, 128, device=device)).requires_grad_()
    bias = (OFFSET + torch.randn(128, device=device)).requires_grad_()
    return loss, (x, gain, weight, bias)
