"""Takes a step of one of torch.optim's optimizers again, by its plain path, on samples."""

import collections
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.copies import is_plain, wide_dtype

Values = dict[str, Any]  # a parameter's state, with its WEIGHT and perhaps its GRADIENT
WEIGHT, GRADIENT = "", " gradient"

_SPREAD, _TAIL = 224, 32  # A vectorized kernel has other code for the last elements.
_GOLDEN = 0.6180339887
_SCALARS = {"step", "mu_product", "eta", "mu"}  # of the state, even beside a weight that is one
_PLAIN_PATH = {"foreach": False, "fused": False, "capturable": False, "differentiable": False}
_NOT_ELEMENTWISE = ("Adafactor",)
_MOST_ELEMENTS = 1 << 22  # of a weight that must be taken whole


def plain_class(optimizer: Optimizer) -> type | None:
    """The class of torch.optim whose step it takes, if that has more than one path."""
    homes = (one for one in type(optimizer).__mro__ if one.__module__.startswith("torch.optim"))
    return next(homes) if "foreach" in optimizer.defaults else None


def path_of(group: Mapping[str, Any], weight: Tensor) -> str:
    is_foreach = group.get("foreach") or (group.get("foreach") is None and not weight.is_cpu)
    return "fused" if group.get("fused") else "foreach" if is_foreach else "plain"


def can_sample(kind: type, weight: Tensor) -> bool:
    """A sparse gradient has only the plain path."""
    gradient = weight.grad
    if gradient is None or gradient.is_sparse or not is_plain(dense(weight)):
        return False
    if kind.__name__ in _NOT_ELEMENTWISE:
        return is_plain(weight) and 0 < weight.numel() <= _MOST_ELEMENTS
    is_alike = getattr(weight, "placements", None) == getattr(gradient, "placements", None)
    return is_alike and dense(weight).numel() > 0 and not weight.is_meta


@functools.lru_cache(maxsize=256)
def _places(count: int, device: torch.device) -> Tensor:
    stride = int(count * _GOLDEN)
    while math.gcd(stride, count) != 1:
        stride += 1
    spread = torch.arange(_SPREAD, device="cpu") * stride % count
    return torch.cat([spread, torch.arange(count - _TAIL, count, device="cpu")]).to(device)


def sample_of(
    kind: type, weight: Tensor, state: Mapping[str, Any], *, has_gradient: bool
) -> Values:
    """On their devices."""

    def sample(key: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        value = dense(value)
        if key in _SCALARS or kind.__name__ in _NOT_ELEMENTWISE:
            return value.clone()
        is_small = value.numel() <= _SPREAD + _TAIL
        return (
            value.flatten().clone()
            if is_small
            else value.take(_places(value.numel(), value.device))
        )

    values = {**state, WEIGHT: weight} | ({GRADIENT: weight.grad} if has_gradient else {})
    return {key: sample(key, value) for key, value in values.items()}


def on_host(samples: Sequence[Values]) -> list[Values]:
    """In one transfer for each device and dtype."""
    groups = collections.defaultdict(list)
    for values in samples:
        for key, one in values.items():
            if isinstance(one, Tensor) and not one.is_cpu:
                groups[one.device, one.dtype].append((values, key))
    for group in groups.values():
        tensors = [values[key] for values, key in group]
        whole = torch.cat([one.flatten() for one in tensors]).cpu()
        parts = whole.split([one.numel() for one in tensors])
        for (values, key), part in zip(group, parts, strict=True):
            values[key] = part.view(values[key].shape)
    return list(samples)


def settings_of(group: Mapping[str, Any]) -> dict[str, Any]:
    def number(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(number, value))
        return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value

    return {key: number(one) for key, one in group.items() if key != "params"} | _PLAIN_PATH


def plain_step(
    kind: type, settings: dict[str, Any], samples: Sequence[Values], scale: float, *, is_wide: bool
) -> list[Values]:
    """The samples after it. The gradients are `scale` times too large. No hook hears of it."""

    def copy(key: str, one: Any) -> Any:
        if not isinstance(one, Tensor):
            return one
        dtype = wide_dtype(one.dtype, torch.float64) if is_wide and key != "step" else one.dtype
        return one.to(dtype, copy=True)

    weights, states = [], collections.defaultdict[Tensor, Values](dict)
    for values in samples:
        state = {key: copy(key, one) for key, one in values.items()}
        weights.append(weight := state.pop(WEIGHT))
        weight.grad, states[weight] = (state.pop(GRADIENT) / scale).to(weight.dtype), state
    shadow: Any = object.__new__(kind)
    groups = [settings | {"params": weights}]
    vars(shadow).update(defaults=settings, state=states, param_groups=groups)
    inspect.unwrap(shadow.step.__func__)(shadow)
    return [states[weight] | {WEIGHT: weight} for weight in weights]
