"""Gets between Dynamo and AOTAutograd, to see every graph and every call of its compiled code.

The hook changes nothing that is generated: it only copies graphs and wraps the finished callables.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import torch
import torch._functorch.config
from torch import fx
from torch._functorch._aot_autograd.utils import make_boxed_func

from gradsan.base.errors import ObstacleError
from gradsan.base.shield import contained, shielded, undisturbed
from gradsan.pytorch.internals.autograd import in_captured_pass, uncompiled, wants_gradients
from gradsan.pytorch.internals.codegen import Codegen, noting_codegen
from gradsan.pytorch.internals.inductor import only_compile
from gradsan.pytorch.internals.unwatched import counted

Result = TypeVar("Result")
Boxed = Callable[[list[Any]], Sequence[Any]]


class Listener(Protocol):
    """Hears of one Dynamo graph as it is compiled, and stands in for its compiled code."""

    # Around each part of a compile. No entry that lacks a Codegen may answer inside it.
    caches: Callable[[], contextlib.AbstractContextManager[Any]]

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        """Called before either graph is compiled; they change afterwards."""

    def generated(self, codegen: Codegen, *, backward: bool) -> None: ...

    def lost(self, error: Exception) -> None:
        """Listening to the graph has failed, so what is known of it is not to be trusted."""

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        """A call of the whole graph, with Dynamo's arguments or one list of them."""

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]: ...


# Gives a graph its listener. It is told whether the graph is captured: a backward pass, or a part
# of one, by compiled autograd.
Listen = Callable[[fx.GraphModule, bool], Listener]

_LONGEST_COMPILE = 600.0  # seconds
_SAVED_AHEAD = "it is compiled ahead of time, to be saved, which PyTorch cannot do with a wrapper"


def compile_for(
    listen: Listen, missed: Any, original: Any, module: Any, examples: Any, **options: Any
) -> Any:
    """Calls AOTAutograd once. If anything of ours fails, the graph is compiled as PyTorch would."""
    with contextlib.ExitStack() as stack:
        hooked = contained(lambda: _hook(listen, stack, module, examples, options), missed)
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
    listen: Listen, stack: contextlib.ExitStack, module: Any, examples: Any, options: dict[str, Any]
) -> tuple[Listener, dict[str, Any]] | None:
    """The graph's listener, and AOTAutograd's options with it."""
    # A graph that takes a list, as compiled autograd's do, comes in a wrapper.
    module = module if isinstance(module, fx.GraphModule) else module.gm
    if torch._functorch.config.bundled_autograd_cache or torch._dynamo.config.caching_precompile:
        if wants_gradients(examples):
            raise ObstacleError(_SAVED_AHEAD)
        return None
    captured = in_captured_pass() and not wants_gradients(examples)
    with undisturbed():
        listener = listen(module, captured)
    backward_graphs: list[fx.GraphModule] = []
    default = torch._functorch.partitioners.default_partition
    partition = options.get("partition_fn", default)

    def remember_backward(*args: Any, **kwargs: Any) -> Any:
        graphs = partition(*args, **kwargs)
        backward_graphs.append(graphs[1])
        return graphs

    def hear(work: Callable[[], Result]) -> Result | None:
        return shielded(work, listener.lost)

    def wrap(compiler: Any, *, backward: bool, training: bool) -> Any:
        def compile_graph(graph: fx.GraphModule, inputs: Any) -> Boxed:
            if not backward:
                # A partitioner also runs on nested regions, before it runs on the whole graph.
                hear(lambda: listener.partitioned(graph, backward_graphs[-1] if training else None))
            with contextlib.ExitStack() as contexts:
                codegen = hear(lambda: contexts.enter_context(_patched(listener)))
                compiled = compiler(graph, inputs)
            if codegen is not None:
                hear(lambda: listener.generated(codegen, backward=backward))
            method = listener.backward if backward else listener.forward
            return hear(lambda: _stand_in(method, compiled)) or compiled

        return uncompiled(compile_graph) if backward else compile_graph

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
    stack.enter_context(listener.caches())
    return listener, hooked


@contextlib.contextmanager
def _patched(listener: Listener) -> Iterator[Codegen]:
    with (
        only_compile(_LONGEST_COMPILE),
        listener.caches(),
        noting_codegen(listener.lost) as codegen,
        counted(),  # Inductor traces its patterns.
    ):
        yield codegen


def _stand_in(method: Callable[[Boxed, list[Any]], Sequence[Any]], compiled: Boxed) -> Boxed:
    if not getattr(compiled, "_boxed_call", False):
        compiled = make_boxed_func(compiled)

    def boxed(args: list[Any]) -> Sequence[Any]:
        return method(compiled, args)

    result = uncompiled(boxed)
    result._boxed_call = True
    # Wrappers copy this, and PyTorch 2.10 would then mistake them all for `boxed`.
    vars(result).pop("_torchdynamo_orig_callable", None)
    return result
