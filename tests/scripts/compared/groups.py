"""`python groups.py TWIST`: a loop that calls its optimizer once for each parameter group, as
DeepSpeed does, and takes its data from generators that it does not seed."""

import random
import sys

import numpy as np
import torch

TWIST = sys.argv[1]
numpys, pythons = np.random.default_rng(), random.Random()
weight, bias = torch.nn.Parameter(torch.randn(5, 4)), torch.nn.Parameter(torch.randn(4))
optimizer = torch.optim.SGD([{"params": [weight]}, {"params": [bias]}], 0.05)


def score(x, hooked):
    features = x @ weight + bias
    scores = features.tanh().sum(1)
    torch._dynamo.graph_break()
    if hooked:  # Compiled code has used the features already, and never calls this hook.
        features.register_hook(lambda grad: None if grad is None else -0.5 * grad)
    return scores


step = score if TWIST == "uncompiled" else torch.compile(score, backend="aot_eager")
groups = optimizer.param_groups
for count in range(1000):
    x = torch.from_numpy(numpys.standard_normal((8, 5), "f4")) + pythons.random()
    step(x, TWIST == "hook" and count > 0).square().mean().backward()
    for group in groups:
        if TWIST == "uncompiled":
            with open("kept/calls", "a") as calls:
                print(count, file=calls)
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups
    optimizer.zero_grad()
