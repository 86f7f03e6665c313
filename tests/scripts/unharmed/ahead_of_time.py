"""Compiles ahead of time and saves the result or, with TORCH_CACHING_PRECOMPILE, lets Dynamo."""

import os
import tempfile

import torch


def loss(x, w):
    return (x @ w).tanh().sum()


x, w = torch.ones(4, 8), torch.full((8, 8), 0.1, requires_grad=True)
compiled = torch.compile(loss, fullgraph=True)
if "TORCH_CACHING_PRECOMPILE" not in os.environ:
    compiled = compiled.aot_compile(((x, w), {}))
    with tempfile.TemporaryDirectory() as folder:
        compiled.save_compiled_function(f"{folder}/loss.bin")
compiled(x, w).backward()
print(w.grad.tolist())
