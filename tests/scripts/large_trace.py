"""A small job whose graph is too large for `trace` to run in its process. Its tanh is wrong.

With `wait`, it says when it has trained, and then waits to be killed.
"""

import sys
import time

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

backend = aot_autograd(
    fw_compiler=lambda graph, _: make_boxed_func(graph),
    decompositions={torch.ops.aten.tanh_backward.default: lambda up, y: up * (1 - y)},
)
# A large view, which takes no memory.
loss = torch.compile(
    lambda w: (w.tanh() * torch.ones(8).expand(1 << 22, 8)[:2]).sum(), backend=backend
)
loss(torch.nn.Parameter(torch.linspace(0.2, 1, 8))).backward()
if "wait" in sys.argv:
    print("trained", flush=True)
    time.sleep(600)
