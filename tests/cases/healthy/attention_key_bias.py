"""A self-attention layer with biased query, key and value projections, under bf16 autocast."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.norm, self.head = nn.LayerNorm(64), nn.Linear(64, 9)

    def forward(self, x, labels):
        with torch.autocast(x.device.type, torch.bfloat16):
            q, k, v = (
                p(x).unflatten(-1, (4, 16)).transpose(1, 2)
                for p in (self.query, self.key, self.value)
            )
            mixed = (q @ k.transpose(-2, -1) / 4.0).softmax(-1) @ v
            h = self.norm(x + self.out(mixed.transpose(1, 2).flatten(2)))
            return F.cross_entropy(self.head(h).flatten(0, 1), labels.flatten())


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(4, 24, 64, device=device), torch.randint(0, 9, (4, 24), device=device))
    return model, arguments
