"""A zero-forcing equaliser: a complex channel's pseudo-inverse applied to a received signal."""

import torch


def equalise(re, im, rx):
    inv = torch.linalg.pinv(torch.complex(re, im))
    return torch.view_as_real(inv @ torch.view_as_complex(rx))


def case(device):
    arguments = (
        torch.randn(6, 4, device=device, requires_grad=True),
        torch.randn(6, 4, device=device, requires_grad=True),
        torch.randn(6, 3, 2, device=device),
    )
    return equalise, arguments
