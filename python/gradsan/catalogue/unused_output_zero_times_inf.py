"""A model returns a loss and a diagnostic distance; uncompiled code keeps only the loss."""

import torch


def model(x, w):
    h = x @ w
    return h.square().mean(), (h - h[:1]).square().sum(1).sqrt()


@torch.compiler.disable(recursive=False)
def loop(x, w):
    return model(x, w)[0]


def case(device):
    arguments = (
        torch.randn(6, 5, device=device),
        torch.randn(5, 4, device=device, requires_grad=True),
    )
    return (lambda x, w: loop(x, w)), arguments
