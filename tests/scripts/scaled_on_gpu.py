"""Trains in float16 with a gradient scaler that overflows at first, in the mode that is given.

With a second argument, its graph counts as large.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

from gradsan.pytorch.checks import screen

if sys.argv[2:]:
    screen._SMALL_BYTES = 0
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(0.1)).cuda()
compiled = torch.compile(model, mode=sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler(init_scale=2.0**26)
for _ in range(50):
    x = torch.randn(32, 64, device="cuda")
    with torch.autocast("cuda", torch.float16):
        loss = F.cross_entropy(compiled(x), x.argmax(1))
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
print(scaler.get_scale(), [parameter.double().sum().item() for parameter in model.parameters()])
