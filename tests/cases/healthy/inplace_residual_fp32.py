"""A float32 residual block with in-place ReLU, addition and step counter."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.first, self.second = (
            nn.Conv1d(4, 24, 3, padding=1),
            nn.Conv1d(24, 24, 3, padding=1),
            nn.Conv1d(24, 24, 3, padding=1),
        )
        self.head = nn.Linear(24, 6)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def forward(self, signal, labels):
        self.steps += 1
        skip = self.stem(signal).relu_()
        h = self.second(F.relu(self.first(skip), inplace=True))
        h += skip
        logits = self.head(h.relu_().mean(-1))
        logits /= 0.5
        return F.cross_entropy(logits, labels)


def case(device):
    model = Net().to(device)
    arguments = (torch.randn(16, 4, 40, device=device), torch.randint(0, 6, (16,), device=device))
    return model, arguments
