"""Whether a case has its fault in this PyTorch, decided without gradsan."""

import importlib.util
import random
import sys

import torch
from torch.utils._pytree import tree_leaves


def _imported(path):
    """Dynamo may import the module of a function by its name, and remembers what it got."""
    spec = importlib.util.spec_from_file_location(f"plain_case_{len(sys.modules)}", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _results(path, device, *, compiled):
    torch._dynamo.reset()
    torch.manual_seed(0)
    names = vars(_imported(path))
    function, args = names["case"](device)
    state = function.state_dict(keep_vars=True) if isinstance(function, torch.nn.Module) else {}
    held = [item for item in tree_leaves((args, state)) if torch.is_tensor(item)]
    step = torch.compile(function, **names.get("COMPILE", {})) if compiled else function
    for seed in range(3):
        random.seed(seed)
        torch.manual_seed(seed)
        outputs = [item for item in tree_leaves(step(*args)) if torch.is_tensor(item)]
        torch.manual_seed(seed)
        weighted = [y * torch.randn(y.shape).to(y) for y in outputs if y.requires_grad]
        sum(y.real.sum() for y in weighted).backward()
        gradients = [torch.zeros_like(t) if t.grad is None else t.grad for t in held if t.is_leaf]
        yield from (t.detach().to(torch.complex128, copy=True) for t in outputs + held + gradients)


def has_fault(path, device="cpu"):
    """Whether, in three steps, an output, a gradient or the state is 3% away from eager's."""
    eager = list(_results(path, device, compiled=False))
    pairs = zip(list(_results(path, device, compiled=True)), eager, strict=True)
    return not all((ours - theirs).norm() <= 0.03 * theirs.norm() for ours, theirs in pairs)


def has_wrong_slopes(path):
    """Whether eager's first gradient is 3% away from a central difference in float64."""
    torch.manual_seed(0)
    function, (first, *others) = _imported(path).case("cpu")
    output = function(first, *others)
    tangent = torch.randn_like(output)
    (gradient,) = torch.autograd.grad(output, first, tangent)
    point = first.detach().double()
    others = [one.detach().double() if one.is_floating_point() else one for one in others]
    measured, claimed = torch.zeros(2, 8)
    for k, step in enumerate(1e-6 * torch.randn(8, *point.shape, dtype=torch.float64)):
        change = function(point + step, *others) - function(point - step, *others)
        measured[k], claimed[k] = (change * tangent).sum() / 2, (gradient * step).sum()
    return not (measured - claimed).norm() <= 0.03 * measured.norm()


def splits_a_softmax(path, device):
    """For a case whose third argument is the bias of a cross-entropy's logits. Probabilities add up
    to 1, and so that gradient to 0, unless backward sees other logits than forward did."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    function, args = _imported(path).case(device)
    torch.compile(function)(*args).backward()
    return not args[2].grad.sum().abs() <= 0.03
