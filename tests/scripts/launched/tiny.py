"""`python tiny.py [wrong]`: one quick step, perhaps with a wrong derivative."""

import sys

import torch
from functorch.compile import nop
from torch._dynamo.backends.common import aot_autograd

WRONG = {torch.ops.aten.tanh_backward.default: lambda up, y: up}


def compiled(wrong):
    backend = aot_autograd(fw_compiler=nop, decompositions=WRONG if wrong else {})
    return torch.compile(lambda weight: weight.tanh().sum(), backend=backend)


def train(wrong=False):
    compiled(wrong)(torch.linspace(1, 2, 8, requires_grad=True)).backward()


if __name__ == "__main__":
    train("wrong" in sys.argv)
