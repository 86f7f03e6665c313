"""Reverse the gradient of a hidden feature with a tensor hook attached after a graph break."""

import torch


def adversarial(x, w):
    feat = x @ w
    score = feat.tanh().sum(1)
    torch._dynamo.graph_break()
    feat.register_hook(lambda g: None if g is None else -0.5 * g)
    return score


def case(device):
    arguments = (
        torch.randn(8, 5, device=device),
        torch.randn(5, 4, device=device, requires_grad=True),
    )
    return adversarial, arguments
