"""A conv stem followed by ceil-mode average pooling."""

import torch


def case(device):
    net = torch.nn.Sequential(
        torch.nn.Conv2d(3, 6, 3, padding=1), torch.nn.AvgPool2d(3, 2, ceil_mode=True)
    )
    return net.to(device), (torch.randn(2, 3, 10, 12, device=device, requires_grad=True),)
