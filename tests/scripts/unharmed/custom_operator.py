"""An operator with a generator of its own: in plain sight, in a region, and under a condition."""

import torch

generator, calls = torch.Generator().manual_seed(1), []


@torch.library.custom_op("job::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    calls.append(None)
    return x + torch.randn(x.shape, generator=generator)


noisy.register_fake(torch.empty_like)
noisy.register_autograd(lambda _, tangent: noisy(tangent))


@torch.compiler.nested_compile_region
def region(h):
    return noisy(h).tanh()


def loss(x):
    h = region(region(noisy(layer(x))))
    return torch.cond(x.sum() > 0, lambda h: noisy(h).sin(), torch.cos, (h,)).sum()


torch.manual_seed(0)
layer = torch.nn.Linear(8, 8)
step, optimizer = torch.compile(loss, backend="aot_eager"), torch.optim.SGD(layer.parameters(), 0.1)
for number in range(6):
    optimizer.zero_grad()
    step(torch.randn(4, 8) + (-1) ** number).backward()
    optimizer.step()
print(len(calls), "calls", layer.weight.tolist())
