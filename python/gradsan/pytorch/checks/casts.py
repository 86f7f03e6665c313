"""Finds the casts that a program means, which a compiled step must not skip."""

import torch
from torch import Tensor, fx

_CASTS = ("to", "type", "type_as", "half", "bfloat16", "float", "double")


def is_cast(node: fx.Node) -> bool:
    return node.target in _CASTS


def has_round_trip(program: fx.GraphModule) -> bool:
    """Whether the program rounds on purpose: it narrows a value, and goes on in a wider dtype.

    A cast that only matches the dtype of its neighbours is a rounding that a compiler may skip.
    """
    narrowed: set[fx.Node] = set()
    for node in program.graph.nodes:
        sources = [source for source in node.all_input_nodes if _width(source)]
        widest = max(map(_width, sources), default=0)
        if narrowed.intersection(sources) and _width(node) >= torch.float32.itemsize:
            return True
        passed_on = len(sources) == 1 and sources[0] in narrowed
        if 0 < _width(node) < torch.float32.itemsize and (
            passed_on or (is_cast(node) and widest > _width(node))
        ):
            narrowed.add(node)
    return False


def _width(node: fx.Node) -> int:
    """The bytes of a floating element; 0 for any other value."""
    value = node.meta.get("example_value")
    return value.element_size() if isinstance(value, Tensor) and value.is_floating_point() else 0
