"""Two healthy models in which values nearly tie. The arguments are a seed and some words."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

words = sys.argv[2:]
torch.manual_seed(int(sys.argv[1]))


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.head = nn.Linear(32, 8), nn.Linear(32, 5)
        self.experts = nn.ModuleList(nn.Linear(32, 32) for _ in range(8))

    def forward(self, x):
        weights, chosen = self.router(x).float().softmax(-1).topk(2)
        y = x.clone()
        for number, expert in enumerate(self.experts):
            rows, places = (chosen == number).nonzero(as_tuple=True)
            y = y.index_add(0, rows, expert(x[rows]) * weights[rows, places, None])
        return self.head(y)


class Threshold(nn.Linear):
    """In the first batch, one value lies exactly on a ReLU's kink. `rounds-up` lifts it by 1e-9."""

    def forward(self, x):
        kink = vars(self).setdefault("kink", F.linear(x, START, self.bias)[0, 0].detach())
        return (super().forward(x) - kink + 1e-9 * ("rounds-up" in words)).relu()


model = Mixture() if "mixture" in words else Threshold(32, 5)
START = next(model.parameters()).detach().clone()
loaded = {name: one.clone() for name, one in model.state_dict().items()}
optimizer = torch.optim.AdamW(model.parameters())
model.load_state_dict(loaded)
for x, y in zip(torch.randn(8, 64, 32), torch.randint(5, (8, 64)), strict=True):
    with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in words):
        F.cross_entropy(model(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()
