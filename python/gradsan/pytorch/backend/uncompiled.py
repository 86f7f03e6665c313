"""Runs chosen operators of a Dynamo graph eagerly, and compiles the stretches between them."""

import itertools
import os
import re
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import fx
from torch.fx.passes.split_module import split_module

from gradsan.pytorch.graph.sites import traced_line
from gradsan.pytorch.internals.graphs import is_functional_transform

_SELECTOR = re.compile(r".+:[0-9]+(:[^:]+)?", re.DOTALL)
_stretch_numbers = itertools.count()


def parse_selectors(given: object) -> frozenset[str]:
    """Refuses what could select nothing. Only a file's base name counts."""
    if not isinstance(given, list | tuple | set | frozenset) or not all(
        isinstance(selector, str) and _SELECTOR.fullmatch(selector) for selector in given
    ):
        raise ValueError(
            "gradsan.uncompiled takes a list of 'FILE:LINE' or 'FILE:LINE:OPERATOR', "
            f"such as ['model.py:41'], not {given!r}"
        )
    return frozenset(map(os.path.basename, given))


def selector_of(node: fx.Node) -> str | None:
    """`FILE:LINE:OPERATOR`, with the base name, if the node computes tensors at a known line."""
    value = node.meta.get("example_value")
    values = value if isinstance(value, list | tuple) else [value]
    writes = getattr(node.target, "__name__", None) == "setitem"
    computes = node.op.startswith("call") and (
        writes or any(isinstance(v, torch.Tensor) for v in values)
    )
    # Not `site_of`: a process that only trains does not know where a layer was built.
    frame = traced_line(node) if computes else None
    if frame is None:
        return None
    file, line = frame
    return f"{os.path.basename(file)}:{line}:{getattr(node.target, '__name__', node.target)}"


def _is_selected(node: fx.Node, selectors: Collection[str]) -> bool:
    selector = selector_of(node)
    return selector is not None and (
        selector in selectors or selector.rpartition(":")[0] in selectors
    )


def _as_function(part: fx.GraphModule) -> Callable[..., Any]:
    """Some versions of Dynamo skip a bare graph module, but none skips a function that calls it."""

    def stretch(*args: Any) -> Any:
        return part(*args)

    # Dynamo counts graphs and tracks sizes by code and name, so each stretch gets its own.
    stretch.__code__ = stretch.__code__.replace(co_name=f"stretch_{next(_stretch_numbers)}")
    return stretch


def compile_around(
    module: fx.GraphModule, selectors: Collection[str], backend: Callable[..., Any]
) -> Callable[..., Any] | None:
    """The graph with the selected nodes eager and the rest compiled; None if it has no such node.

    A selector is what `selector_of` gives, or its `FILE:LINE` for every operator on that line.
    """
    stretch_of: dict[fx.Node, int] = {}
    stretch = 0
    for node in module.graph.nodes:
        # Odd stretches are eager.
        if selector_of(node) is not None and _is_selected(node, selectors) != bool(stretch % 2):
            stretch += 1
        stretch_of[node] = stretch
    if stretch == 0:
        return None
    if any(map(is_functional_transform, module.graph.nodes)):
        # A stretch that enters a transform of torch.func and does not leave it corrupts PyTorch.
        return module.forward
    whole = split_module(module, module, stretch_of.__getitem__, keep_original_order=True)
    for name, part in list(whole.named_children()):
        if isinstance(part, fx.GraphModule) and re.fullmatch("submod_[0-9]*[02468]", name):
            part.recompile()
            delattr(whole, name)
            setattr(whole, name, torch.compile(_as_function(part), backend=backend))
    return whole.forward
