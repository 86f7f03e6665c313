"""`python loop.py [WORD...]`: a small training loop that seeds nothing, with optional twists."""

import os
import sys
import time

import torch
from torch import nn

WORDS = set(sys.argv[1:])
model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2 * ("dropout" in WORDS)), nn.Linear(8, 1))


def branching(x):
    """Eager mode must find the weights that the branches close over."""
    return torch.cond(x.sum() > 0, lambda x: model(x).sin(), lambda x: model(x).cos(), (x,))


function = branching if "cond" in WORDS else model
step = torch.compile(function, backend="inductor" if "inductor" in WORDS else "aot_eager")
optimizer = None if "no-optimizer" in WORDS else torch.optim.SGD(model.parameters(), 0.01)
for count in range(1000):
    if count == 2 and "late-hook" in WORDS:
        model[0].register_forward_hook(lambda module, args, output: 3 * output)
    x = torch.randn(16, 8)
    if "fresh-data" in WORDS:
        x = torch.tensor(list(os.urandom(128))).view(16, 8) / 128
    output = step(x)
    if "Compiled" not in output.grad_fn.name():
        if "eager-crashes" in WORDS:
            os.abort()
        if "eager-hangs" in WORDS:
            time.sleep(1000)
    output.square().mean().backward()
    if optimizer:
        optimizer.step()
    model.zero_grad()
open("finished", "w").close()
