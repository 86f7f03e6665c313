"""Notes what Inductor generates for each node, and keeps that with the code in its cache."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from gradsan.base.shield import contained
from gradsan.pytorch.internals.graphs import name_in

_NOTES = "gradsan_codegen"


@dataclass
class Codegen:
    """What Inductor made of one graph, by the names of the graph's nodes."""

    stored: set[str] = field(default_factory=set)
    kernels: dict[str, list[str]] = field(default_factory=dict)


@contextlib.contextmanager
def noting_codegen(report: Callable[[Exception], None]) -> Iterator[Codegen]:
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

    region = V.graph.name or ""
    for group in schedule or ():
        # A schedule also holds markers, which have no nodes.
        for part in group.get_nodes() if hasattr(group, "get_nodes") else ():
            buffer = getattr(part, "node", None)
            for origin in getattr(buffer, "origins", ()):
                codegen.kernels.setdefault(name_in(region, origin.name), []).append(kernel)
            made = getattr(buffer, "origin_node", None)
            if made is not None and getattr(buffer, "name", None) not in V.graph.removed_buffers:
                codegen.stored.add(name_in(region, made.name))
