"""Two residual LayerNorm stages modulated by slices of one learned table, on a long sequence."""

import torch
import torch.nn.functional as F

WIDTH, TOKENS = 1024, 32768


class Modulated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(1, 4, WIDTH) * 0.03)

    def forward(self, h, goal):
        parts = self.table.chunk(4, dim=1)
        for offset, gain in (parts[:2], parts[2:]):
            h = h + (F.layer_norm(h, (WIDTH,)) * (1 + gain) + offset)
        return (h - goal).square().mean()


def case(device):
    h = torch.randn(1, TOKENS, WIDTH, device=device, requires_grad=True)
    return Modulated().to(device), (h, torch.randn(1, TOKENS, WIDTH, device=device) + 0.5)
