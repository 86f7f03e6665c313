"""Hears of what a GradScaler does, and of gradients that are clipped."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler, OptState
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from gradsan.pytorch.internals.hooks.frames import (
    Undo,
    passed_over,
    precede,
    replace,
    running_frames,
    unseen,
)


class Clip(NamedTuple):
    """`norm` is None where each element is clipped."""

    gradients: Sequence[Tensor]
    limit: float
    norm: Tensor | None


def _for_each_scaler(name: str, tap: Callable[[type], Undo]) -> Undo:
    """Hooks that method in each class that has its own, also in one that is defined later."""
    undos: list[Undo] = []
    classes: list[type] = [GradScaler]
    for kind in classes:
        classes += kind.__subclasses__()
    earlier = vars(GradScaler).get("__init_subclass__")

    def defined(kind: type, /, **keywords: Any) -> None:
        if earlier:
            earlier.__func__(kind, **keywords)
        if undos and name in vars(kind):
            undos.append(tap(kind))

    undos += [tap(kind) for kind in dict.fromkeys(classes) if name in vars(kind)]
    undos.append(replace(GradScaler, "__init_subclass__", classmethod(defined)))

    def undo() -> None:
        while undos:
            undos.pop()()

    return undo


def on_scaling(hear: Callable[[Any, Any], None]) -> Undo:
    """Hears of what a GradScaler has scaled, and of the result."""
    hear = unseen(hear)

    def tap(kind: Any) -> Undo:
        original = kind.scale

        @passed_over
        def scale(scaler: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
            scaled = original(scaler, outputs, *args, **kwargs)
            if not is_dynamo_compiling():
                hear(outputs, scaled)
            return scaled

        return replace(kind, "scale", functools.wraps(original)(scale))

    return _for_each_scaler("scale", tap)


def on_unscaling(hear: Callable[[Optimizer, Tensor], None]) -> list[Undo]:
    """Hears of the scale that an optimizer's gradients are about to be divided by."""

    def before(scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        if scaler.is_enabled() and scaler._scale is not None:
            state = scaler._per_optimizer_states.get(id(optimizer))
            if state is None or state["stage"] is OptState.READY:
                hear(optimizer, scaler._scale)

    return [
        _for_each_scaler(name, functools.partial(precede, name=name, hear=before))
        for name in ("unscale_", "step")
    ]


def on_clipping(hear: Callable[[Clip], None]) -> Undo:
    """A script may have imported the clipping functions by name, so this is a helper of theirs."""

    def before(*args: Any, **kwargs: Any) -> None:
        home = torch.nn.utils.clip_grad.__file__
        known: Any = next(
            (f.f_locals for f in running_frames() if f.f_code.co_filename == home), {}
        )
        if "grads" in known and "clip_value" in known:
            hear(Clip(known["grads"], known["clip_value"], None))
        elif "grads" in known:
            hear(Clip(known["grads"], known["max_norm"], known["total_norm"]))

    return precede(torch.nn.utils.clip_grad, "_group_tensors_by_device_and_dtype", before)


def never_skip_steps() -> None:
    """A scaler still lowers its scale after an overflow, but lets the optimizer take its step."""

    def step(scaler: Any, optimizer: Optimizer, state: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    replace(GradScaler, "_maybe_opt_step", step)


def take_scale(optimizer: Any) -> float:
    """What a fused step that is under way would divide its gradients by. It then takes them as they
    are, and skips nothing."""
    scale = getattr(optimizer, "grad_scale", None)
    if not isinstance(getattr(optimizer, "found_inf", None), Tensor):
        return 1.0
    optimizer.grad_scale, optimizer.found_inf = None, torch.zeros_like(optimizer.found_inf)
    return 1.0 if scale is None else float(scale)
