"""Gets between Dynamo and AOTAutograd, to see every graph and every call of its compiled code.

The hook changes nothing that is generated: it only copies graphs and wraps the finished callables.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar
from unittest import mock

import torch
import torch._dynamo.backends.common as dynamo_backends
import torch._functorch.config
import torch._inductor.config
from torch import fx
from torch._functorch._aot_autograd.utils import make_boxed_func

from gradsan._shield import ObstacleError, contained, undisturbed

Result = TypeVar("Result")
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

    def lost(self, error: Exception) -> None:
        """Hearing of the graph has failed, so what is known of it is not to be trusted."""

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        """A call of the whole graph, with Dynamo's arguments."""

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...


class Host(Protocol):
    """Who wants to hear of the graphs that are compiled."""

    def listen(self, module: fx.GraphModule) -> Listener: ...

    def caches(self) -> contextlib.AbstractContextManager[Any]:
        """Around each part of a compile. No entry that lacks a Codegen may answer inside it."""

    def missed(self, error: Exception) -> None:
        """A graph that may train is being compiled with no listener."""


_NOTES = "gradsan_codegen"
_SAVED_AHEAD = "it is compiled ahead of time, to be saved, which PyTorch cannot do with a wrapper"

_state = threading.local()
_hosts: list[Host] = []


@contextlib.contextmanager
def listening(host: Host) -> Iterator[None]:
    """Gives each graph that is compiled inside this context to the host. The innermost one wins."""
    with contextlib.ExitStack() as stack:
        if not _hosts:
            hook = functools.partial(_compile, dynamo_backends.aot_module_simplified)
            stack.enter_context(mock.patch.object(dynamo_backends, "aot_module_simplified", hook))
        _hosts.append(host)
        stack.callback(_hosts.pop)
        yield


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Compiles on this thread go unheard inside this context."""
    with mock.patch.object(_state, "paused", True, create=True):
        yield


def is_claimed() -> bool:
    """Whether a compile on this thread has a listener, or is meant to go unheard."""
    return bool(_hosts) or getattr(_state, "paused", False)


def _compile(original: Any, *args: Any, **options: Any) -> Any:
    if not _hosts or getattr(_state, "paused", False):
        return original(*args, **options)
    return compile_for(_hosts[-1], original, *args, **options)


def compile_for(host: Host, original: Any, module: Any, examples: Any, **options: Any) -> Any:
    """Calls AOTAutograd once. If anything of ours fails, the graph is compiled as PyTorch would."""
    with contextlib.ExitStack() as stack:
        hooked = contained(lambda: _hook(host, stack, module, examples, options), host.missed)
        compiled = original(module, examples, **(options if hooked is None else hooked[1]))
    if hooked is None:
        return compiled
    return contained(lambda: _calling(hooked[0], compiled), hooked[0].lost) or compiled


def _calling(listener: Listener, compiled: Any) -> Any:
    @functools.wraps(compiled)
    def call(*args: Any) -> Any:
        return listener.call(compiled, *args)

    return call


def _hook(
    host: Host, stack: contextlib.ExitStack, module: Any, examples: Any, options: dict[str, Any]
) -> tuple[Listener, dict[str, Any]] | None:
    """The graph's listener, and AOTAutograd's options with it."""
    if not isinstance(module, fx.GraphModule):
        return None  # Compiled autograd's graph is the backward pass of graphs that were heard.
    if torch._functorch.config.bundled_autograd_cache or torch._dynamo.config.caching_precompile:
        trained = (isinstance(item, torch.Tensor) and item.requires_grad for item in examples)
        if torch.is_grad_enabled() and any(trained):
            raise ObstacleError(_SAVED_AHEAD)
        return None
    with undisturbed():
        listener = host.listen(module)
    backward_graphs: list[fx.GraphModule] = []
    default = torch._functorch.partitioners.default_partition
    partition = options.get("partition_fn", default)

    def remember_backward(*args: Any, **kwargs: Any) -> Any:
        graphs = partition(*args, **kwargs)
        backward_graphs.append(graphs[1])
        return graphs

    def hear(work: Callable[[], Result]) -> Result | None:
        def shielded() -> Result:
            with undisturbed():
                return work()

        return contained(shielded, listener.lost)

    def wrap(compiler: Any, *, backward: bool, training: bool) -> Any:
        def compile_graph(graph: fx.GraphModule, inputs: Any) -> Boxed:
            if not backward:
                # A partitioner also runs on nested regions, before it runs on the whole graph.
                hear(lambda: listener.partitioned(graph, backward_graphs[-1] if training else None))
            with contextlib.ExitStack() as contexts:
                hear(lambda: contexts.enter_context(host.caches()))
                codegen = hear(lambda: contexts.enter_context(_noting_codegen(listener.lost)))
                compiled = compiler(graph, inputs)
            if codegen is not None:
                hear(lambda: listener.generated(codegen, backward=backward))
            method = listener.backward if backward else listener.forward
            return hear(lambda: _stand_in(method, compiled)) or compiled

        return compile_graph

    forward_compiler = options["fw_compiler"]
    hooked = options | {
        "partition_fn": remember_backward,
        "fw_compiler": wrap(forward_compiler, backward=False, training=True),
        "bw_compiler": wrap(
            options.get("bw_compiler") or forward_compiler, backward=True, training=True
        ),
        "inference_compiler": wrap(
            options.get("inference_compiler") or forward_compiler, backward=False, training=False
        ),
    }
    stack.enter_context(host.caches())
    return listener, hooked


def _stand_in(method: Callable[[Boxed, list[Any]], Sequence[Any]], compiled: Boxed) -> Boxed:
    if not getattr(compiled, "_boxed_call", False):
        compiled = make_boxed_func(compiled)

    def boxed(args: list[Any]) -> Sequence[Any]:
        return method(compiled, args)

    # Dynamo is live if the user calls backward inside a compiled function.
    result = torch._dynamo.disable(boxed)
    result._boxed_call = True
    # Wrappers copy this, and PyTorch 2.10 would then mistake them all for `boxed`.
    vars(result).pop("_torchdynamo_orig_callable", None)
    return result


@contextlib.contextmanager
def _noting_codegen(report: Callable[[Exception], None]) -> Iterator[Codegen]:
    """Its Codegen is filled in as code is generated or from an entry of Inductor's cache."""
    from torch._inductor.codecache import FxGraphCache
    from torch._inductor.codegen.cpp import CppScheduling
    from torch._inductor.codegen.triton import TritonScheduling

    codegen = Codegen()
    save, load = FxGraphCache._save_graph, FxGraphCache.load_with_key

    def save_noted(key: str, graph: Any, *args: Any, **kwargs: Any) -> Any:
        contained(lambda: setattr(graph, _NOTES, (codegen.stored, codegen.kernels)), report)
        return save(key, graph, *args, **kwargs)

    def recall(graph: Any) -> None:
        if graph is not None:
            stored, kernels = getattr(graph, _NOTES)
            codegen.stored.update(stored)
            codegen.kernels.update(kernels)

    def load_noted(*args: Any, **kwargs: Any) -> Any:
        found = load(*args, **kwargs)
        contained(lambda: recall(found[0]), report)
        return found

    def noting(original: Any) -> Any:
        def define_kernel(
            scheduling: Any, source: Any, nodes: Any, *args: Any, **kwargs: Any
        ) -> Any:
            name = original(scheduling, source, nodes, *args, **kwargs)
            contained(lambda: _note_kernel(codegen, str(name), nodes), report)
            return name

        return define_kernel

    with contextlib.ExitStack() as stack:
        for backend in (CppScheduling, TritonScheduling):
            stack.enter_context(
                mock.patch.object(backend, "define_kernel", noting(backend.define_kernel))
            )
        for name, hook in (("_save_graph", save_noted), ("load_with_key", load_noted)):
            stack.enter_context(mock.patch.object(FxGraphCache, name, staticmethod(hook)))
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
