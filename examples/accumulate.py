"""Trains on rows of uneven length. Its argument is the number of micro-batches in a step."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

micro_batches = int(sys.argv[1])
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 32), nn.Tanh(), nn.Linear(32, 50))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for _ in range(100):
    tokens = torch.randint(50, (16, 20))
    labels = (tokens + 1) % 50
    labels[torch.arange(20) >= torch.randint(2, 21, (16, 1))] = -100  # padding
    for x, y in zip(tokens.chunk(micro_batches), labels.chunk(micro_batches), strict=True):
        loss = F.cross_entropy(model(x).flatten(0, 1), y.flatten()) / micro_batches
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
