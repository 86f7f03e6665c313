"""`python of_case.py CASE.py`: an ordinary training loop around a case."""

import importlib
import sys
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(sys.argv[1]).parent))
module = importlib.import_module(Path(sys.argv[1]).stem)
function, args = module.case("cpu")
weights = [*function.parameters()] if isinstance(function, torch.nn.Module) else []
weights += [one for one in args if torch.is_tensor(one) and one.requires_grad]
optimizer = torch.optim.SGD(weights, 1e-3)
step = torch.compile(function, **getattr(module, "COMPILE", {}))
for _ in range(3):
    if outputs := [one for one in tree_leaves(step(*args)) if one.requires_grad]:
        sum((one.float() - 0.5).square().mean() for one in outputs).backward()
        optimizer.step()
        optimizer.zero_grad()
