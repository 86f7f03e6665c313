"""Penalty on the error that rounding weights to float16 introduces."""

import torch


def rounding_penalty(w):
    err = w - w.detach().half().float()
    return (err * 1024).square().sum()


def case(device):
    return rounding_penalty, (torch.randn(9, 14, device=device, requires_grad=True),)
