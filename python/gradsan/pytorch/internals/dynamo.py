"""What gradsan asks of Dynamo."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import eval_frame, symbolic_convert
from torch._dynamo.utils import compilation_time_metrics

from gradsan.pytorch.internals.graphs import readable_name
from gradsan.pytorch.internals.hooks.frames import running_frames

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(__file__) + os.sep
_HIGHER_ORDER_OPERATORS = _TORCH + "_higher_order_ops"
_COMPILES = ("_compile.compile_inner", "compile_fx.<locals>.bw_compiler")


def _called_by_higher_order_operator() -> bool:
    """Our own hooks may lie between that and Dynamo."""
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith((eval_frame.__file__, _OURS)):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_HIGHER_ORDER_OPERATORS)


@contextlib.contextmanager
def forced_eager(entering: Callable[[], None] = lambda: None) -> Iterator[list[Any]]:
    """Like the stance `force_eager`, but `torch.cond` and its kin still work: even in eager mode
    they need Dynamo, to capture their branches. Gives a list that is empty until it bypasses a
    compiler, and `entering` hears each time that it does."""
    bypassed: list[Any] = []

    def callback_from_stance(callback: Any) -> Any:
        if _called_by_higher_order_operator():
            return callback
        if callback:
            bypassed[:] = [callback]
            entering()
        return None

    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(eval_frame, "_callback_from_stance", callback_from_stance),
    ):
        yield bypassed


def original_of(function: Any) -> Any:
    """What `function` is the compiled form of, or None."""
    if isinstance(function, torch._dynamo.OptimizedModule):
        return function._orig_mod
    disabled = getattr(function, "_torchdynamo_disable", False)
    return None if disabled else getattr(function, "_torchdynamo_orig_callable", None)


def compiled_form(item: Any) -> Any:
    """What `torch.compile` returned for this function or module, or None."""
    forms = [item]
    if isinstance(item, torch.nn.Module):
        forms += [item._compiled_call_impl, getattr(item.forward, "__func__", item.forward)]
    return next((form for form in forms if original_of(form) is not None), None)


def register_backend(name: str, backend: Any) -> None:
    torch._dynamo.register_backend(backend, name=name)


def lookup_backend(name: str) -> Any:
    return torch._dynamo.lookup_backend(name)


def backend_under_way() -> str | None:
    """The name of the backend that is compiling on this thread."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    return translator and getattr(translator.output.compiler_fn, "_compiler_name", None)


def modules_called_in(graph: torch.fx.GraphModule) -> list[tuple[torch.nn.Module, str]]:
    """The modules whose calls the graph that is being compiled has taken in, with their paths."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    graphs = (one.graph for one in graph.modules() if isinstance(one, torch.fx.GraphModule))
    stacks = (node.meta.get("nn_module_stack") or {} for one in graphs for node in one.nodes)
    paths = {key.partition("@")[0]: path for stack in stacks for key, (path, _) in stack.items()}
    alive = translator.output.side_effects.keepalive if translator else ()
    called = {id(one): one for one in alive if str(id(one)) in paths}
    return [(one, readable_name(paths[str(key)])) for key, one in called.items()]


def is_compilers_file(path: str) -> bool:
    return "_inductor" in path or "_dynamo" in path


def on_asking_if_compiling(answer: Callable[[], bool]) -> None:
    """Answers for `torch.compiler.is_compiling` and its kin, where code outside PyTorch asks from
    inside a function that was given to `torch.compile`."""

    def is_compiling() -> bool:
        files = [frame.f_code.co_filename for frame in running_frames()][1:]
        return not files[0].startswith(_TORCH) and eval_frame.__file__ in files and answer()

    vars(torch.compiler).update(is_compiling=is_compiling, is_dynamo_compiling=is_compiling)


def compile_seconds() -> float:
    """How long this process has spent compiling."""
    times = compilation_time_metrics
    return float(sum(sum(times.get(name, ())) for name in _COMPILES))


def traced_values(module: Any) -> Iterator[tuple[Any, Any]]:
    """Each node of a graph of Dynamo's, and of those inside it, with its fake result."""
    graphs = (one.graph for one in module.modules() if isinstance(one, torch.fx.GraphModule))
    return ((node, node.meta.get("example_value")) for graph in graphs for node in graph.nodes)
