"""A helper that forward creates adds a penalty to a list, which an uncompiled loss sums."""

import torch


def case(device):
    penalties = []

    class Tracker:
        def note(self, h):
            penalties.append(h.square().mean())

    def forward(x, w):
        h = x @ w
        Tracker().note(h)
        return h.tanh()

    @torch.compiler.disable(recursive=False)
    def loss(x, w):
        penalties.clear()
        fit = forward(x, w).mean()
        return fit + sum(penalties)

    w = torch.randn(6, 4, device=device, requires_grad=True)
    return (lambda *a: loss(*a)), (torch.randn(5, 6, device=device), w)
