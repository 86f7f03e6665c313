"""Makes the calls of a GPU's graphs into calls that mean the same on a CPU.

Each `torch.device` among their arguments is changed as it is packed.
"""

import dataclasses
import re
from typing import Any

from torch import Tensor, fx

from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.graph.tags import is_attention
from gradsan.pytorch.internals.operators import SOFTMAXES, OpOverload, decomposition_of, runs_on_cpu

_GPU = re.compile(r"cuda(:\d+)?")
_MOVES = ("to", "cuda", "cpu", "type", "type_as", "pin_memory")


def _named_for_cpu(item: Any) -> Any:
    if not isinstance(item, str):
        return item
    return (
        "cpu" if _GPU.fullmatch(item) else re.sub(r"^torch\.cuda\.(?=\w+Tensor$)", "torch.", item)
    )


def _keywords(kwargs: Any) -> dict[str, Any]:
    changed = {"pin_memory": False} if kwargs.get("pin_memory") else {}
    return dict(kwargs) | changed | ({"device": "cpu"} if type(kwargs.get("device")) is int else {})


def _example(item: Any) -> Any:
    return item.meta.get("example_value") if isinstance(item, fx.Node) else None


def call_on_cpu(node: fx.Node) -> tuple[str, Any, Any, Any]:
    """The kind, target and arguments for a node of Dynamo's graph."""
    name = node.target if node.op == "call_method" else None
    name = next((one for one in _MOVES if node.target is getattr(Tensor, one)), name)
    source, result = _example(node.args[0] if node.args else None), _example(node)
    if name in _MOVES and isinstance(source, Tensor) and isinstance(result, Tensor):
        # A move makes a copy, to which the program may write.
        copies = source.device != result.device or name == "pin_memory"
        if copies or name == "cuda" or (name == "to" and int in map(type, node.args[1:2])):
            kept = {
                key: node.kwargs[key] for key in ("copy", "memory_format") if key in node.kwargs
            }
            how = {"dtype": result.dtype} | kept | ({"copy": True} if copies else {})
            return "call_method", "to", node.args[:1], how
    args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), _named_for_cpu)
    return node.op, node.target, args, _keywords(kwargs)


def node_on_cpu(node: Node) -> Node:
    """For a node of the captured graphs. A StandIn has its own attention."""
    target, args = node.target, node.args
    if target in SOFTMAXES:
        args = (*args[:2], False)  # Only a GPU widens its result, and float64 has no need to.
    if isinstance(target, OpOverload) and not (runs_on_cpu(target) or is_attention(target)):
        target = decomposition_of(target) or target
    return dataclasses.replace(node, target=target, args=args, kwargs=_keywords(node.kwargs))
