"""Keeps several compiled variants of one program alive in one process.

Dynamo files its graphs under the code object and tells them apart by backend and guards, so
variants that differ in a global setting, or only inside a function that the program compiles
itself, would run each other's graphs. So each graph gets one more guard: that its cache is in use.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import pgo
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import GlobalStateSource

_LIMITS = ("recompile_limit", "accumulated_recompile_limit")


class GraphCaches:
    """Each name has a cache, whose graphs run in no other. Made by `side_by_side`."""

    def __init__(self) -> None:
        self._current: str | None = None
        self._opened: set[str] = set()

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[None]:
        """Around every call of a variant, and of its backward pass."""
        if name not in self._opened:
            self._opened.add(name)
            # Else a size that varied in another cache would be dynamic here from the start.
            pgo.reset_code_state()
        with mock.patch.object(self, "_current", name):
            yield

    def guard(self) -> Any:
        cache = self._current

        def is_in_use(_: object) -> bool:
            return self._current == cache

        def install(builder: Any, _: object) -> None:
            add, words = builder.guard_manager.root.add_lambda_guard, [f"cache == {cache!r}"]
            try:
                add(is_in_use, words, None)
            except TypeError:  # this PyTorch takes no stack with a guard
                add(is_in_use, words)

        return GlobalStateSource().make_guard(install)


@contextlib.contextmanager
def side_by_side(count: int) -> Iterator[GraphCaches]:
    """Dynamo starts and ends empty, and has room for `count` times its usual graphs."""
    caches, original = GraphCaches(), OutputGraph.init_ambient_guards

    def init_ambient_guards(graph: OutputGraph) -> None:
        original(graph)
        graph.guards.add(caches.guard())

    limits = {name: count * getattr(torch._dynamo.config, name) for name in _LIMITS}
    torch._dynamo.reset()
    try:
        with (
            mock.patch.object(OutputGraph, "init_ambient_guards", init_ambient_guards),
            torch._dynamo.config.patch(limits),
        ):
            yield caches
    finally:
        torch._dynamo.reset()
