"""A copy of Dynamo's graph that can run inside a job.

Its control flow is plain Python, so that a dispatch mode reaches into it. It changes no setting of
the process, and leaves none of the thread's changed if it stops halfway.
"""

import contextlib
import copy
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from gradsan.pytorch.internals.graphs import SETTERS_OF_THE_PROCESS
from gradsan.pytorch.internals.hooks.origins import AFTER_A_RUN
from gradsan.pytorch.internals.operators import PLAIN_ATTENTION, HigherOrderOperator
from gradsan.pytorch.replay.operators import unhooked


def _region(body: Any, _: Any, *operands: Any) -> Any:
    return body(*operands)


def _checkpoint(body: Any, *operands: Any, **_: Any) -> Any:
    return body(*operands)


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, others: Any) -> Any:
    while goes_on(*carried, *others):
        carried = body(*carried, *others)
    return carried


def _scan(body: Any, carried: Any, sequences: Any, others: Any) -> Any:
    rows = []
    for items in zip(*sequences, strict=True):
        results = body(*carried, *items, *others)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *map(torch.stack, zip(*rows, strict=True))]


_PLAIN = {
    "invoke_subgraph": _region,
    "tag_activation_checkpoint": _checkpoint,
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
}


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *others: Any, **how: Any
) -> Tensor:
    """A job that allows only fused kernels has left none for float64."""
    if query.dtype != torch.float64:
        return F.scaled_dot_product_attention(query, key, value, attn_mask, *others, **how)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = query.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -torch.inf)
    return cast(Tensor, PLAIN_ATTENTION(query, key, value, attn_mask, *others, **how)[0])


def _attending(function: Any) -> Any:
    """A copy that calls `_attention`."""
    names = function.__globals__ | {"scaled_dot_product_attention": _attention}
    names["__name__"] = __name__  # or else a graph would call the original, by its name
    return types.FunctionType(function.__code__, names, None, function.__defaults__)


_WITH_ATTENTION = {
    F.scaled_dot_product_attention: _attention,
    F.multi_head_attention_forward: _attending(F.multi_head_attention_forward),
}


def _is_setter(node: fx.Node) -> bool:
    """Whether the call is one of those that a `with` block becomes, which touch no tensor."""
    given = (source.meta.get("example_value") for source in node.all_input_nodes)
    return (
        node.op == "call_function"
        and node.meta.get("example_value") is None
        and not any(isinstance(value, Tensor) for value in given)
    )


class _Setters:
    """Follows the setters of a graph and its subgraphs, as they run."""

    def __init__(self) -> None:
        # For each graph that is under way: all its setters, and what those that ran returned.
        self._begun: dict[fx.Graph, tuple[dict[fx.Node, Any], dict[fx.Node, Any]]] = {}

    def follow(self, graph: fx.Graph) -> None:
        targets: dict[fx.Node, Any] = {n: n.target for n in graph.nodes if _is_setter(n)}
        for node in targets:
            node.target = self._followed(node, targets)

    def _followed(self, node: fx.Node, targets: dict[fx.Node, Any]) -> Callable[..., Any]:
        def setter(*args: Any, **kwargs: Any) -> Any:
            _, results = self._begun.setdefault(node.graph, (targets, {}))
            results[node] = None
            results[node] = targets[node](*args, **kwargs)
            if len(results) == len(targets):
                del self._begun[node.graph]
            return results[node]

        return setter

    def finish(self, graph: fx.Graph | None = None) -> None:
        """Runs those that a failure has cut off, which closes each block that is open: within that
        graph, or in all."""
        while self._begun and (graph is None or graph in self._begun):
            _, (targets, results) = self._begun.popitem()
            for node in [node for node in targets if node not in results]:
                with contextlib.suppress(Exception):
                    args, kwargs = fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
                    results[node] = targets[node](*args, **kwargs)


def _copied(module: fx.GraphModule, setters: _Setters) -> fx.GraphModule:
    graph, held = copy.deepcopy(module.graph), {}
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module"):
            part = operator.attrgetter(node.target)(module)
            held[node.target] = _copied(part, setters) if isinstance(part, fx.GraphModule) else part
        elif isinstance(node.target, HigherOrderOperator):
            node.target = _PLAIN.get(node.target.name(), node.target)
        elif getattr(node.target, "__name__", "") in SETTERS_OF_THE_PROCESS:
            node.target = _nothing
        elif node.op == "call_function" and not torch.backends.cuda.math_sdp_enabled():
            node.target = _WITH_ATTENTION.get(node.target, node.target)
    setters.follow(graph)
    copied = fx.GraphModule(held, graph)
    copied.meta[AFTER_A_RUN] = functools.partial(setters.finish, graph)
    return copied


class _Telling(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, tell: Callable[[fx.Node], None]) -> None:
        super().__init__(module)
        self._tell, self.extra_traceback = tell, False

    def run_node(self, node: fx.Node) -> Any:
        self._tell(node)
        return super().run_node(node)


@contextlib.contextmanager
def runnable(
    module: fx.GraphModule, tell: Callable[[fx.Node], None] | None = None
) -> Iterator[Callable[..., Any]]:
    """Keep the context open while the results are differentiated, which may run subgraphs. `tell`
    hears of each node of the copy as it runs."""
    setters = _Setters()
    copied = _copied(module, setters)
    program = _Telling(copied, tell).run if tell else unhooked(copied)

    def run(*args: Any) -> Any:
        try:
            return program(*args)
        finally:
            setters.finish()

    try:
        yield run
    finally:
        setters.finish()
