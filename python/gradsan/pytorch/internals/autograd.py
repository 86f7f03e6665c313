"""What gradsan asks of the autograd engine."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.utils import counters


def latest_sequence_number() -> int:
    """Of the node that this thread made last."""
    return int(torch.autograd._get_sequence_nr()) - 1


def sequence_number_of(node: Any) -> int:
    return int(node._sequence_nr())


def tangent_dtypes(node: Any) -> list[torch.dtype]:
    return [metadata.dtype for metadata in node._input_metadata]


def wants_gradients(args: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args
    )


def backward_passes_captured() -> int:
    """How many graphs compiled autograd has made in this process."""
    return int(counters["compiled_autograd"]["captures"])


def in_captured_pass() -> bool:
    """Whether compiled autograd is running a backward pass."""
    return bool(compiled_autograd.in_compiled_autograd_region)


def running_node() -> Any:
    """The node whose backward this thread is in, or None."""
    return torch._C._current_autograd_node()


def after_this_backward_pass(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(uncompiled(callback))


def uncompiled(hook: Any) -> Any:
    """Dynamo is live in a backward pass that the user starts inside a compiled function."""
    return torch.compiler.disable(hook)


def keeps_graph() -> bool:
    """Whether another backward pass may follow the one that this thread is in."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def packing_hook() -> Any:
    """The hook that gets each tensor that is saved for backward now, or None."""
    return (torch._C._autograd._top_saved_tensors_default_hooks(True) or [None])[0]


def is_recomputing() -> bool:
    """Whether a checkpoint is running code again, for the saved values of an earlier call."""
    in_backward = torch._C._current_graph_task_id() != -1
    return in_backward and "_recomputation_hook" in getattr(packing_hook(), "__qualname__", "")


def is_profiling() -> bool:
    return bool(torch.autograd._profiler_enabled())
