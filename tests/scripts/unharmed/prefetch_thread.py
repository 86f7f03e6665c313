"""A thread draws its batches from the default generator, while the main one trains."""

import hashlib
import threading
import time

import torch
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
layer = torch.nn.Linear(64, 64)
compiled = torch.compile(
    lambda x: checkpoint(layer, x, use_reentrant=False).tanh(), backend="aot_eager"
)
x, batches = torch.ones(64, 64), []
compiled(x).sum().backward()


def prefetch():
    for _ in range(400):
        batches.append(torch.randn(4).tolist())
        time.sleep(0.001)


thread = threading.Thread(target=prefetch)
thread.start()
while thread.is_alive():
    compiled(x).sum().backward()
print(hashlib.sha256(repr(batches).encode()).hexdigest())
