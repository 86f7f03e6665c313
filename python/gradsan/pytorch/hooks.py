"""Gets between Dynamo and AOTAutograd, to see every graph and every call of its compiled code.

The hook changes nothing that is generated: it only copies graphs and wraps the finished callables.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from unittest import mock

import torch
import torch._dynamo.backends.common as dynamo_backends
import torch._functorch.config
import torch._inductor.config
from torch import fx
from torch._functorch._aot_autograd.utils import make_boxed_func

from gradsan.pytorch.caches import caches_off

Boxed = Callable[[list[Any]], Sequence[Any]]


@dataclass
class Codegen:
    """What Inductor made of one graph, by the names of the graph's nodes."""

    stored: set[str] = field(default_factory=set)
    kernels: dict[str, list[str]] = field(default_factory=dict)


class Listener(Protocol):
    """Hears of one Dynamo graph as it is compiled, and stands in for its compiled code."""

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        """Called before either graph is compiled; they change afterwards."""

    def generated(self, codegen: Codegen, *, backward: bool) -> None: ...

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        """A call of the whole graph, with Dynamo's arguments."""

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...


_state = threading.local()
_listen: list[Callable[[fx.GraphModule], Listener]] = []


@contextlib.contextmanager
def listening(make_listener: Callable[[fx.GraphModule], Listener]) -> Iterator[None]:
    """Gives each graph that is compiled inside this context a listener. The innermost one wins."""
    with contextlib.ExitStack() as stack:
        if not _listen:
            original = dynamo_backends.aot_module_simplified
            hook = functools.partial(_compile, original)
            stack.enter_context(mock.patch.object(dynamo_backends, "aot_module_simplified", hook))
        _listen.append(make_listener)
        stack.callback(_listen.pop)
        yield


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Compiles on this thread go unheard inside this context."""
    with mock.patch.object(_state, "paused", True, create=True):
        yield


def is_claimed() -> bool:
    """Whether a compile on this thread has a listener, or is meant to go unheard."""
    return bool(_listen) or getattr(_state, "paused", False)


def compile_unobserved(module: fx.GraphModule, examples: list[Any]) -> Any:
    with unobserved(), caches_off():
        return torch._inductor.compile(module, examples, options={"triton.cudagraphs": False})


def _compile(original: Any, module: fx.GraphModule, examples: Any, **options: Any) -> Any:
    if not _listen or getattr(_state, "paused", False):
        return original(module, examples, **options)
    listener = _listen[-1](module)
    backward_graphs: list[fx.GraphModule] = []
    default = torch._functorch.partitioners.default_partition
    partition = options.get("partition_fn", default)

    def remember_backward(*args: Any, **kwargs: Any) -> Any:
        graphs = partition(*args, **kwargs)
        backward_graphs.append(graphs[1])
        return graphs

    def wrap(compiler: Any, *, backward: bool, training: bool) -> Any:
        def compile_graph(graph: fx.GraphModule, inputs: Any) -> Boxed:
            if not backward:
                # A partitioner also runs on nested regions, before it runs on the whole graph.
                listener.partitioned(graph, backward_graphs[-1] if training else None)
            with caches_off(), _noting_codegen() as codegen:
                compiled = compiler(graph, inputs)
            listener.generated(codegen, backward=backward)
            if not getattr(compiled, "_boxed_call", False):
                compiled = make_boxed_func(compiled)
            return _stand_in(listener.backward if backward else listener.forward, compiled)

        return compile_graph

    forward_compiler = options["fw_compiler"]
    options |= {
        "partition_fn": remember_backward,
        "fw_compiler": wrap(forward_compiler, backward=False, training=True),
        "bw_compiler": wrap(
            options.get("bw_compiler") or forward_compiler, backward=True, training=True
        ),
        "inference_compiler": wrap(
            options.get("inference_compiler") or forward_compiler, backward=False, training=False
        ),
    }
    with caches_off():
        compiled = original(module, examples, **options)

    @functools.wraps(compiled)
    def call(*args: Any) -> Any:
        return listener.call(compiled, *args)

    return call


def _stand_in(method: Callable[[Boxed, list[Any]], Sequence[Any]], compiled: Boxed) -> Boxed:
    def boxed(args: list[Any]) -> Sequence[Any]:
        return method(compiled, args)

    # Dynamo is live if the user calls backward inside a compiled function.
    result = torch._dynamo.disable(boxed)
    result._boxed_call = True
    # Wrappers copy this, and PyTorch 2.10 would then mistake them all for `boxed`.
    vars(result).pop("_torchdynamo_orig_callable", None)
    return result


@contextlib.contextmanager
def _noting_codegen() -> Iterator[Codegen]:
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.codegen.triton import TritonScheduling

    codegen = Codegen()

    def noting(original: Any) -> Any:
        def define_kernel(
            scheduling: Any, source: Any, nodes: Any, *args: Any, **kwargs: Any
        ) -> Any:
            name = original(scheduling, source, nodes, *args, **kwargs)
            _note_kernel(codegen, str(name), nodes)
            return name

        return define_kernel

    with contextlib.ExitStack() as stack:
        for backend in (CppScheduling, TritonScheduling):
            stack.enter_context(
                mock.patch.object(backend, "define_kernel", noting(backend.define_kernel))
            )
        yield codegen


def _note_kernel(codegen: Codegen, kernel: str, schedule: Any) -> None:
    from torch._inductor.virtualized import V

    for group in schedule or ():
        # A schedule also holds markers, which have no nodes.
        for part in group.get_nodes() if hasattr(group, "get_nodes") else ():
            buffer = getattr(part, "node", None)
            for origin in getattr(buffer, "origins", ()):
                codegen.kernels.setdefault(origin.name, []).append(kernel)
            made = getattr(buffer, "origin_node", None)
            if made is not None and getattr(buffer, "name", None) not in V.graph.removed_buffers:
                codegen.stored.add(made.name)
