"""The model that every launcher trains. With FAULTY_RANK set, that rank has split rounding."""

import hashlib
import os
from pathlib import Path

import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.weight = nn.Parameter(0.2 * torch.randn(2, 64, 128))
        self.bias = nn.Parameter(torch.randn(128))

    def forward(self, x, offset):
        level = offset[0]
        with torch.autocast("cpu", torch.bfloat16):
            bias = (self.bias + level).bfloat16()
            logits = 0.9 * (x @ self.weight[0]) + 1.1 * (x @ self.weight[1]) + bias
            shifted = logits.float() - level
            return {"loss": (shifted.exp().sum(1).log() - shifted[:, 0]).mean()}


def rows(rank, count=128):
    x = torch.randn(count, 64, generator=torch.Generator().manual_seed(rank))
    faulty = os.environ.get("FAULTY_RANK") == str(rank)
    return {"x": x, "offset": torch.full((count,), 1000.0 * faulty)}


def train(model, rank):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        model(**rows(rank))["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()


def keep(model, rank):
    weights = b"".join(one.detach().numpy().tobytes() for one in model.parameters())
    Path(f"weights{rank}").write_text(hashlib.sha256(weights).hexdigest())
