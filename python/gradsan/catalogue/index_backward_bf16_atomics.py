"""Regression loss in bf16 with a small per-source offset table that thousands of rows index."""

import torch


class Offsets(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = torch.nn.Linear(32, 16, bias=False)
        self.per_source = torch.nn.Parameter(torch.zeros(4, 16))

    def forward(self, x, source, goal):
        return ((self.proj(x) + self.per_source[source]).float() - goal).square().mean()


def case(device):
    n = 16384
    x = torch.randn(n, 32, device=device, dtype=torch.bfloat16)
    model = Offsets().to(device, torch.bfloat16)
    arguments = (
        x,
        torch.randint(0, 4, (n,), device=device),
        torch.randn(n, 16, device=device) * 0.2 + 2,
    )
    return model, arguments
