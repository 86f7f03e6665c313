"""A transition matrix is the exponential of a learned one, in bfloat16."""

import torch


@torch.compiler.disable
def in_eager_mode(rates):
    return torch.linalg.matrix_exp(rates)


def transition(rates):
    return in_eager_mode(rates)


def case(device):
    return transition, (torch.randn(2, 5, 5).to(device, torch.bfloat16).requires_grad_(),)
