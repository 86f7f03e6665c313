"""`python functional.py [compiled]`: trains for ever with torch.func, and has no optimizer."""

import sys

import torch

gradient = torch.func.grad(lambda weight, x: (x @ weight).tanh().square().mean())
if "compiled" in sys.argv:
    gradient = torch.compile(gradient, backend="aot_eager")
weight = torch.randn(8, 1)
while True:
    weight = weight - 0.01 * gradient(weight, torch.randn(4, 8))
    with open("kept/steps", "a") as steps:
        steps.write(".")
