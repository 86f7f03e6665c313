"""Decay one window of a trace and read another: first two that lie apart, then two that overlap."""

import torch


def decay_and_read(old, recent, w):
    old.mul_(0.5)
    return ((old + recent) * w).tanh()


@torch.compiler.disable(recursive=False)
def windows(trace, w):
    apart = decay_and_read(trace[:6].clone(), trace[6:].clone(), w)
    line = trace.clone()
    return apart + decay_and_read(line[:6], line[3:9], w)


def case(device):
    w = torch.randn(6, device=device, requires_grad=True)
    return (lambda *a: windows(*a)), (torch.randn(12, device=device), w)
