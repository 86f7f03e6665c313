"""Hears of a program's backward passes and optimizer steps. Dynamo must have been imported."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import eval_frame
from torch._dynamo.utils import compilation_time_metrics
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradsan.pytorch.internals.autograd import uncompiled
from gradsan.pytorch.internals.tensors import is_fake

_TORCH = os.path.dirname(torch.__file__) + os.sep
_COMPILES = ("_compile.compile_inner", "compile_fx.<locals>.bw_compiler")
# Gets what `torch.autograd.grad` returns, or nothing after `backward`.
After = Callable[[Sequence[Tensor | None]], None]


def on_backward(before: Callable[[Sequence[Any]], After | None]) -> None:
    """`before` gets the roots of each pass of the program's own that is not inside another."""
    original, thread = vars(torch.autograd)["_engine_run_backward"], threading.local()

    @uncompiled
    def begin(roots: Sequence[Any]) -> Any:
        is_inner = torch._C._current_graph_task_id() != -1 or getattr(thread, "busy", False)
        if is_inner or torch._guards.TracingContext.try_get() or any(map(is_fake, roots)):
            return None
        is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
        after = None if is_transformed or _is_ours() else before(roots)
        return after and uncompiled(after)

    def run_backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        after = begin(roots)
        results = original(roots, *args, **kwargs)
        if after:
            after(results or ())
        return results

    eval_frame.skip_code(run_backward.__code__)
    vars(torch.autograd)["_engine_run_backward"] = run_backward


def _frames() -> Iterable[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_ours() -> bool:
    """Whether a check is differentiating."""
    homes = (frame.f_globals.get("__name__", "") for frame in _frames())
    return any(home.startswith("gradsan.pytorch.checks") for home in homes)


def leaves_under(roots: Sequence[Any]) -> list[Tensor]:
    nodes = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    seen = set(nodes)
    for node in nodes:
        parents = {parent for parent, _ in node.next_functions} - seen if node else set()
        seen |= parents
        nodes.extend(parents)
    return [node.variable for node in nodes if isinstance(node, torch._C._functions.AccumulateGrad)]


def on_steps(given: Callable[[Optimizer], None], done: Callable[[Optimizer], None]) -> None:
    """`given` hears when the gradients are there. One optimizer inside another goes unheard."""
    open_steps: list[tuple[Optimizer, bool, Any]] = []

    def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        frames = [frame for frame in _frames() if frame.f_code.co_name == "wrapper"]
        # A step that raised has never ended.
        open_steps[:] = [one for one in open_steps if one[2] in frames]
        has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
        open_steps.append((optimizer, has_closure, frames[0] if frames else None))
        if len(open_steps) == 1 and not has_closure:
            given(optimizer)

    def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        has_closure = open_steps.pop()[1] if open_steps else True
        if not open_steps:
            if has_closure:
                given(optimizer)
            done(optimizer)

    register_optimizer_step_pre_hook(uncompiled(before))
    register_optimizer_step_post_hook(uncompiled(after))


def on_asking_if_compiling(answer: Callable[[], bool]) -> None:
    """Answers for `torch.compiler.is_compiling` and its kin, where code outside PyTorch asks from
    inside a function that was given to `torch.compile`."""

    def is_compiling() -> bool:
        files = [frame.f_code.co_filename for frame in _frames()][1:]
        return not files[0].startswith(_TORCH) and eval_frame.__file__ in files and answer()

    vars(torch.compiler).update(is_compiling=is_compiling, is_dynamo_compiling=is_compiling)


def on_scaling(hear: Callable[[Any, Any], None]) -> None:
    """Hears of what a GradScaler has scaled, and of the result."""
    original, hear = torch.amp.GradScaler.scale, uncompiled(hear)

    def scale(scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        hear(outputs, scaled)
        return scaled

    eval_frame.skip_code(scale.__code__)
    torch.amp.GradScaler.scale = scale  # type: ignore[method-assign, assignment]


def compile_seconds() -> float:
    """How long this process has spent compiling."""
    times = compilation_time_metrics
    return float(sum(sum(times.get(name, ())) for name in _COMPILES))


def traced_values(module: Any) -> Iterable[tuple[Any, Any]]:
    """Each node of a graph of Dynamo's, and of those inside it, with its fake result."""
    graphs = (one.graph for one in module.modules() if isinstance(one, torch.fx.GraphModule))
    return ((node, node.meta.get("example_value")) for graph in graphs for node in graph.nodes)
