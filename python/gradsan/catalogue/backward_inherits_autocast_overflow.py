"""A float32 read-out kept out of an enclosing float16 autocast, with a scaled loss."""

import torch


def readout(h, w):
    with torch.autocast(h.device.type, enabled=False):
        return (h.float() @ w).square().mean() * 2.0**17


# Stands for the uncompiled training loop around the compiled model.
@torch.compiler.disable(recursive=False)
def loop(h, w):
    with torch.autocast(h.device.type, torch.float16):
        return readout(h, w)


def case(device):
    arguments = (
        torch.randn(8, 16, device=device, requires_grad=True),
        torch.randn(16, 3, device=device, requires_grad=True),
    )
    return (lambda h, w: loop(h, w)), arguments
