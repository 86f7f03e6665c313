"""Two stacked gated linear recurrences written with the scan operator."""

import torch
from torch._higher_order_ops.scan import scan

COMPILE = {"fullgraph": True}


class Recur(torch.nn.Module):
    def __init__(self, d):
        super().__init__()
        self.decay = torch.nn.Parameter(torch.rand(d))
        self.gain = torch.nn.Parameter(torch.rand(d))
        self.shift = torch.nn.Parameter(torch.rand(d))

    def forward(self, seq):
        a, b, c = self.decay.sigmoid(), self.gain.exp(), self.shift

        def step(h, u):
            h = a * h + 0.3 * b * torch.cos(u + c + h)
            return h, h.clone()

        return scan(step, torch.zeros_like(seq[0]), seq)[1]


def case(device):
    model = torch.nn.Sequential(Recur(5), Recur(5)).to(device)
    arguments = (torch.randn(7, 3, 5, device=device),)
    return model, arguments
