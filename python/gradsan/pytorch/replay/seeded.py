"""The very numbers that Inductor draws from a seed, which only its own kernel reproduces."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx

from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.internals.inductor import compile_graph, only_compile
from gradsan.pytorch.internals.interception import unobserved
from gradsan.pytorch.replay.operators import Inputs, arguments

_SEED = object()
_PATIENCE = 10.0  # seconds


def run_seeded(node: Node, inputs: Inputs) -> Tensor:
    seed = next(value for value in inputs if isinstance(value, Tensor))
    args, kwargs = arguments(node, [_SEED if value is seed else value for value in inputs])
    hashable = tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args)
    with torch.inference_mode(False), torch.no_grad(), _rewinding_nothing():
        draw = _compile_draw(node.target, hashable, tuple(kwargs.items()), seed.device)
        return draw(seed.clone())[0]


@functools.lru_cache(maxsize=64)
def _compile_draw(target: Any, args: Any, kwargs: Any, device: torch.device) -> Any:
    graph = fx.Graph()
    seed = graph.placeholder("seed")
    call = graph.call_function(target, tuple(seed if a is _SEED else a for a in args), dict(kwargs))
    graph.output((call,))
    module = fx.GraphModule(torch.nn.Module(), graph)
    example = torch.zeros((), dtype=torch.int64, device=device)
    with only_compile(_PATIENCE), unobserved(), caches_off():
        return compile_graph(module, [example])


@contextlib.contextmanager
def _rewinding_nothing() -> Iterator[None]:
    """The compiler saves and restores the generators, which would repeat another thread's draws."""
    ours = threading.get_ident()

    def for_others(original: Any, *args: Any, **kwargs: Any) -> None:
        if threading.get_ident() != ours:
            original(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for module in (torch, torch.random, torch.cuda):
            guarded = functools.partial(for_others, module.set_rng_state)
            stack.enter_context(mock.patch.object(module, "set_rng_state", guarded))
        yield
