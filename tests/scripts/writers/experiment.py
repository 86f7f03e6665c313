"""`python experiment.py [WORD...]`: does to its folder all that training scripts do."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

WORDS = set(sys.argv[1:])
DEVICE = "cuda" if "cuda" in WORDS else "cpu"
SAVES = "no-files" not in WORDS
CHECKPOINTS = Path("checkpoints").absolute()

torch.manual_seed(np.int64(3))
weight = torch.nn.Parameter(torch.randn(5, 4, device=DEVICE))
optimizer = torch.optim.SGD([weight], lr=0.05)
rows = torch.randn(800, 5)


@torch.compile(backend="inductor" if "inductor" in WORDS else "aot_eager")
def score(x):
    features = x @ weight
    total = features.tanh().sum(1)
    if "fault" in WORDS:
        # Dynamo loses a hook that is set after a graph break.
        torch._dynamo.graph_break()
        features.register_hook(lambda up: None if up is None else -0.5 * up)
    return total


def saved():
    return sorted(CHECKPOINTS.glob("*.pt"))


if SAVES:
    shutil.rmtree("logs", ignore_errors=True)
    os.makedirs("outputs/today")
    os.chdir("outputs/today")
    CHECKPOINTS.mkdir(exist_ok=True)
    if saved():
        weight.data.copy_(torch.load(saved()[-1]))
try:
    for batch in DataLoader(rows, 8, num_workers=2 * ("workers" in WORDS)):
        score(batch.to(DEVICE)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if SAVES:
            number = int(saved()[-1].stem) + 1 if saved() else 0
            torch.save(weight.data, CHECKPOINTS / f"{number:04}.pt")
            for old in saved()[:-2]:
                old.unlink()
finally:
    if SAVES:
        torch.save(weight.data, "../../model.pt")
