"""A signal handler raises, at many moments of a step. The last time, nothing catches that."""

import gc
import signal
import sys

import torch


class PreemptedError(RuntimeError):
    pass


def handler(*_):
    raise PreemptedError


def step(signal_at):
    """The signal comes at the start of that call of a Python function, or else after the step."""
    calls = 0

    def count(frame, event, _):
        nonlocal calls
        # PyTorch's own code, and any finalizer, may swallow an exception in a plain job too.
        calls += event == "call" and "gradsan" in frame.f_globals.get("__name__", "")
        if calls == signal_at:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGTERM)

    sys.setprofile(count)
    compiled(x).sum().backward()
    sys.setprofile(None)
    if calls < signal_at:
        signal.raise_signal(signal.SIGTERM)


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
compiled, x, delivered = torch.compile(model, backend="aot_eager"), torch.randn(4, 8), 0
compiled(x).sum().backward()
signal.signal(signal.SIGTERM, handler)
for moment in [*range(1, 60), *range(60, 1500, 7)]:
    try:
        step(moment)
    except PreemptedError:
        delivered += 1
model.zero_grad()
compiled(x).sum().backward()
print(delivered, "delivered", model[0].weight.grad.tolist())
print(signal.getsignal(signal.SIGTERM) is handler, gc.isenabled(), torch.is_grad_enabled())
step(300)
