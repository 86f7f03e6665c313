"""A classifier in bfloat16 that is already sure of its answers."""

import torch
import torch.nn.functional as F


@torch.compiler.disable
def in_eager_mode(logits, labels):
    return F.cross_entropy(logits, labels)


def loss(logits, labels):
    return in_eager_mode(logits, labels)


def case(device):
    labels = torch.randint(64, (32,), device=device)
    logits = torch.randn(32, 64, device=device) + 11 * F.one_hot(labels, 64)
    return loss, (logits.bfloat16().requires_grad_(), labels)
