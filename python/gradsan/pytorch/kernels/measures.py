"""The measures of a kernel's reproducer, which gets the text of one. Each gives a relative error.

The reproducer has its own imports, and its own values for the variables.
"""

import contextlib
from typing import Any

import torch

kernel: Any = None
INPUTS: list[torch.Tensor] = []
SAVED: dict[str, torch.Tensor] = {}
OUTPUTS: list[int] = []
AUTOCAST: Any = None


def forward(inputs: Any, wide: bool = False) -> list[torch.Tensor]:
    with torch.autocast(inputs[0].device.type, AUTOCAST, enabled=bool(AUTOCAST) and not wide):
        outputs = kernel(*inputs)
    return [(outputs if isinstance(outputs, tuple) else [outputs])[k] for k in OUTPUTS]


def noise(like: torch.Tensor, seed: int) -> torch.Tensor:
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed)).to(like)


def gradients(inputs: Any, lay: Any = lambda g: g, wide: bool = False) -> list[torch.Tensor]:
    torch.manual_seed(0)
    outputs = forward([x.clone() for x in inputs], wide)
    given = [lay(noise(y, k)) for k, y in enumerate(outputs)]
    leaves = [x for x in inputs if x.requires_grad]
    return list(torch.autograd.grad(outputs, leaves, given, materialize_grads=True))


def distance(ours: Any, theirs: Any) -> float:
    pairs = [(a.detach().double(), b.detach().double()) for a, b in zip(ours, theirs, strict=True)]
    errors = [(a - b).norm() / max(a.norm(), b.norm(), 1e-300) for a, b in pairs]
    return float(torch.stack(errors).max())


def widened() -> list[torch.Tensor]:
    """The inputs in the widest dtype that the kernel takes."""
    for dtype in (torch.float64, torch.float32):
        inputs = [x.detach().to(dtype) if x.is_floating_point() else x for x in INPUTS]
        inputs = [
            x.requires_grad_(old.requires_grad) for x, old in zip(inputs, INPUTS, strict=True)
        ]
        with contextlib.suppress(Exception):
            gradients(inputs, wide=True)
            return inputs
    return INPUTS


def finite_differences() -> float:
    """The slopes that backward claims along eight directions, against those of forward."""
    inputs, worst = widened(), 0.0

    def value(place: int, step: torch.Tensor) -> torch.Tensor:
        torch.manual_seed(0)
        outputs = forward(
            [x + step if k == place else x.clone() for k, x in enumerate(inputs)], True
        )
        return torch.stack([(y.double() * noise(y, k)).sum() for k, y in enumerate(outputs)]).sum()

    places = [place for place, x in enumerate(inputs) if x.requires_grad]
    for place, gradient in zip(places, gradients(inputs, wide=True), strict=True):
        errors = []
        for size in (1e-6, 1e-4, 1e-3, 1e-2, 5e-2):
            x = inputs[place].detach()
            steps = [size * (x if x.any() else 1) * noise(x, 100 + seed) for seed in range(8)]
            slopes = [(value(place, step) - value(place, -step)) / 2 for step in steps]
            claims = [(gradient.double() * step).sum() for step in steps]
            errors.append(distance([torch.stack(claims)], [torch.stack(slopes)]))
        worst = max(worst, min(errors))
    return worst


def other_strides() -> float:
    def spread(g: torch.Tensor) -> torch.Tensor:
        return torch.stack([g, torch.zeros_like(g)], -1)[..., 0]

    return distance(gradients(INPUTS, spread), gradients(INPUTS))


def scaled_grad_output() -> float:
    return distance(gradients(INPUTS, lambda g: 2 * g), [2 * g for g in gradients(INPUTS)])


def poisoned_memory() -> float:
    first = gradients(INPUTS)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which fills `empty` with NaN
    return distance(gradients(INPUTS), first)


def second_call() -> float:
    def drawing(g: torch.Tensor) -> torch.Tensor:
        torch.rand(()), torch.rand((), device=g.device)  # as later layers do
        return g

    return distance(gradients(INPUTS), gradients(INPUTS, drawing))


def wider_dtype() -> float:
    return distance(gradients(INPUTS), gradients(widened(), wide=True))


def overwritten_tensors() -> float:
    inputs = [x.clone() for x in INPUTS]
    outputs = forward(inputs)
    given = [noise(y, k) for k, y in enumerate(outputs)]
    torch.autograd.backward(outputs, given)
    return distance([*inputs, *given], [*INPUTS, *(noise(y, k) for k, y in enumerate(outputs))])


def stored_gradients() -> float:
    """Against those that were worked out in float64, which the file has."""
    places = [place for place in range(len(INPUTS)) if f"exact{place}" in SAVED]
    (loss,) = forward([x.clone() for x in INPUTS])
    found = torch.autograd.grad(loss, [INPUTS[place] for place in places], materialize_grads=True)
    return distance([g.to_dense() for g in found], [SAVED[f"exact{place}"] for place in places])


def slopes_at_the_inputs() -> float:
    """The slopes that backward claims along eight directions, against those of forward."""
    inputs, claims, slopes = widened(), [], []
    leaves = [x for x in inputs if x.requires_grad]
    found = torch.autograd.grad(forward([x.clone() for x in inputs])[0], leaves)
    for seed in range(8):
        steps = {id(x): 1e-7 * x.detach().abs().mean() * noise(x, seed) for x in leaves}
        ahead, behind = (
            forward([x + sign * steps[id(x)] if id(x) in steps else x.clone() for x in inputs])[0]
            for sign in (1, -1)
        )
        slopes.append((ahead - behind) / 2)
        claims += [
            torch.stack([(g * v).sum() for g, v in zip(found, steps.values(), strict=True)]).sum()
        ]
    return distance([torch.stack(claims)], [torch.stack(slopes)])
