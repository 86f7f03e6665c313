"""Hears of a program's backward passes."""

import collections
import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.shield import contained
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks.frames import Undo, passed_over, replace, unseen
from gradsan.pytorch.internals.tensors import is_fake

# Gets what `torch.autograd.grad` returns, nothing after `backward`, or None if the pass raised.
After = Callable[[Sequence[Tensor | None] | None], None]
_TANGENTS, _CREATES_GRAPH, _INPUTS = 0, 2, 3  # among the engine's arguments after the roots


@dataclasses.dataclass
class Pass:
    """A backward pass that is about to start."""

    roots: Sequence[Any]
    accumulates: bool
    is_inner: bool  # a node of another pass has started it
    creates_graph: bool = False
    inputs: Sequence[Any] = ()  # if it is asked for only their gradients
    tangents: Sequence[Any] = ()  # of the roots

    @functools.cached_property
    def nodes(self) -> list[Any]:
        return nodes_under(self.roots)

    @functools.cached_property
    def _accumulators(self) -> dict[int, Any]:
        return {id(one.variable): one for one in filter(is_accumulator, self.nodes)}

    def node_of(self, asked: Any) -> Any:
        """`get_gradient_edge` would make a view of a leaf, which the job's modes see."""
        if not isinstance(asked, Tensor):
            return asked.node
        return asked.grad_fn or self._accumulators.get(id(asked))

    @functools.cached_property
    @without_function_modes
    def needed(self) -> set[Any]:
        """The nodes on the way to what it is asked for. A Function is not told of those."""
        users = collections.defaultdict(list)
        for node in self.nodes:
            for target, _ in node.next_functions:
                users[target].append(node)
        nodes = [*filter(None, map(self.node_of, self.inputs))] if self.inputs else [*self.nodes]
        needed = set(nodes)
        for node in nodes:
            further = set(users[node]) - needed
            needed |= further
            nodes += further
        return needed


class _Thread(threading.local):
    is_ours = False
    handler: Any = None


thread = _Thread()


@contextlib.contextmanager
def our_own(handler: Any = None) -> Iterator[None]:
    """What this thread does is a check's work, of which only `handler` hears. Its backward passes
    leave the gradients of the job's parameters alone, and run none of their hooks."""
    outer = thread.is_ours, thread.handler
    thread.is_ours, thread.handler = True, handler
    try:
        yield
    finally:
        thread.is_ours, thread.handler = outer


def is_traced() -> bool:
    """Whether the compiler, or a transform of torch.func, is what runs this code."""
    is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
    return is_transformed or torch._guards.TracingContext.try_get() is not None


def is_in_a_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def compiles_passes() -> bool:
    """Whether compiled autograd is on, which would take a hook of ours into its graph."""
    module = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(module and module.compiled_autograd_enabled)


def on_backward(
    before: Callable[[Pass], After | None], missed: Callable[[Exception], object] | None = None
) -> Undo:
    original = vars(torch.autograd)["_engine_run_backward"]

    @unseen
    def begin(roots: Sequence[Any], args: list[Any], accumulates: bool) -> After | None:
        if thread.is_ours or missed is None:
            return tell(roots, args, accumulates)
        return contained(lambda: tell(roots, args, accumulates), missed)

    def tell(roots: Sequence[Any], args: list[Any], accumulates: bool) -> After | None:
        if is_traced() or any(map(is_fake, roots)):
            return None
        if thread.is_ours and accumulates and not args[_INPUTS]:
            leaves = leaves_among(nodes_under(roots))
            own = [one for one in leaves if not isinstance(one, torch.nn.Parameter)]
            own = [one for one in own if one.grad is None]
            args[_INPUTS] = (*own, torch.empty(0, requires_grad=True))
        asked = args[_CREATES_GRAPH], tuple(args[_INPUTS] or ()), args[_TANGENTS]
        return before(Pass(roots, accumulates, is_in_a_pass(), *asked))

    @unseen
    def end(after: After, results: Any) -> None:
        after(results)

    @passed_over
    def run_backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        listed = list(args)
        after, heard = begin(roots, listed, kwargs.get("accumulate_grad", False)), None
        try:
            results = original(roots, *listed, **kwargs)
            heard = results or ()
        finally:
            if after:
                end(after, heard)
        return results

    return replace(torch.autograd, "_engine_run_backward", run_backward)


def nodes_at(roots: Sequence[Any]) -> list[Any]:
    nodes: list[Any] = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    return [node for node in dict.fromkeys(nodes) if node is not None]


def nodes_under(roots: Sequence[Any]) -> list[Any]:
    return nodes_from(nodes_at(roots))


def nodes_from(first: Sequence[Any]) -> list[Any]:
    nodes = list(first)
    seen = {None, *nodes}
    for node in nodes:
        for parent, _ in node.next_functions:
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes


def is_accumulator(node: Any) -> bool:
    return isinstance(node, torch._C._functions.AccumulateGrad)


def leaves_among(nodes: Sequence[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if is_accumulator(node)]


def leaves_from_the_loss(nodes: Sequence[Any]) -> list[Tensor]:
    """The one that the forward pass used last comes first."""
    users = sorted(nodes, key=lambda node: node._sequence_nr(), reverse=True)
    return leaves_among([parent for one in users for parent, _ in reversed(one.next_functions)])


def dtypes_of(nodes: Sequence[Any]) -> set[torch.dtype]:
    """Of the gradients that they are given."""
    return {one.dtype for node in nodes for one in node._input_metadata}
