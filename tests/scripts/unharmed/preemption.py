"""A signal handler raises at each place of a step. The last time, nothing catches that."""

import gc
import signal
import sys
import warnings

import torch
from torch.utils.checkpoint import checkpoint


class PreemptedError(RuntimeError):
    pass


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def handler(*_):
    raise PreemptedError


def train():
    optimizer.zero_grad()
    hidden = Double.apply(compiled(x)).bfloat16()
    checkpoint(head, hidden, use_reentrant=False).sum().backward()
    optimizer.step()


def signal_at_a_new_place(frame, event, _):
    """Where a function of gradsan's starts or resumes. PyTorch's own code, and any finalizer, may
    swallow an exception in a plain job too."""
    place = frame.f_code, frame.f_lasti
    if event == "call" and "gradsan" in frame.f_globals.get("__name__", "") and place not in tried:
        tried.add(place)
        sys.setprofile(None)
        signal.raise_signal(signal.SIGTERM)


torch.manual_seed(0)
body = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
head = torch.nn.Linear(8, 8).bfloat16()
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0)
compiled, x = torch.compile(body, backend="aot_eager"), torch.randn(4, 8)
train()
signal.signal(signal.SIGTERM, handler)
filters, tried, delivered, quiet_steps = list(warnings.filters), set(), 0, 0
while quiet_steps < 3:
    before = len(tried)
    try:
        sys.setprofile(signal_at_a_new_place)
        train()
    except PreemptedError:
        delivered += 1
    sys.setprofile(None)
    quiet_steps = quiet_steps + 1 if len(tried) == before else 0
assert len(tried) > 100 or "gradsan" not in sys.modules
print(len(tried) - delivered, "lost", body[0].weight.grad.tolist())
print(signal.getsignal(signal.SIGTERM) is handler, gc.isenabled(), torch.is_grad_enabled())
print(warnings.filters == filters)
signal.raise_signal(signal.SIGTERM)
