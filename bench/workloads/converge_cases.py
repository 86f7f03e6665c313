"""The cases of `converge_false_alarms`. $MODEL chooses one.

`dump` is shaped like what `run --dump` saves: one batch, and the same weights for every seed. They
are drawn from $DRAW, and its bfloat16 logits share the offset $OFFSET. `dropout` and `bfloat16` are
healthy classifiers with batches.
"""

import os

import torch
import torch.nn.functional as F
from torch import nn

MODEL = os.environ.get("MODEL", "dump")
OFFSET, DRAW = float(os.environ.get("OFFSET", 1000)), int(os.environ.get("DRAW", 0))
DTYPE = torch.bfloat16 if MODEL == "bfloat16" else torch.float32
WORDS, WIDTH = 64, 32


class NextWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.heads = nn.ModuleList(nn.Linear(WIDTH, WORDS, bias=False) for _ in range(2))
        self.bias = nn.Parameter(OFFSET + torch.randn(WORDS))

    def forward(self, words, labels):
        with torch.autocast(words.device.type, torch.bfloat16):
            x = self.embed(words)
            x = self.norm(x + self.mlp(x))
            logits = 0.9 * self.heads[0](x) + 1.1 * self.heads[1](x) + self.bias.bfloat16()
            shifted = logits.float() - OFFSET
            return (shifted.exp().sum(1).log() - shifted.gather(1, labels)[:, 0]).mean()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, WIDTH), nn.Linear(WIDTH, 8)

    def forward(self, x, labels):
        hidden = F.dropout(F.silu(self.first(x)) * 1.7, 0.2, training=MODEL == "dropout")
        return F.cross_entropy((self.second(hidden) + x).float(), labels)


def labelled(device):
    while True:
        x = torch.randn(32, 8)
        yield x.to(device, DTYPE), (x * x.roll(1, 1)).argmax(1).to(device)


def case(device):
    if MODEL != "dump":
        return Classifier().to(device, DTYPE), next(labelled(device))
    torch.manual_seed(DRAW)
    words = torch.randint(WORDS, (128,))
    return NextWord().to(device), (words.to(device), ((words + 7) % WORDS)[:, None].to(device))


if MODEL != "dump":
    batches = labelled

    def optimizer(parameters):
        return torch.optim.SGD(parameters, lr=0.3)
