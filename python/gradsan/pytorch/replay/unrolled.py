"""Dynamo's graph with its control flow in plain Python, so that a dispatch mode reaches into it."""

import copy
import operator
from typing import Any

import torch
from torch import fx

from gradsan.pytorch.internals.operators import HigherOrderOperator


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


def unrolled(module: fx.GraphModule) -> fx.GraphModule:
    if not any(isinstance(part, fx.GraphModule) for part in module.children()):
        return module
    graph, held = copy.deepcopy(module.graph), {}
    for node in graph.nodes:
        if node.op in ("get_attr", "call_module"):
            part = operator.attrgetter(node.target)(module)
            held[node.target] = unrolled(part) if isinstance(part, fx.GraphModule) else part
        elif isinstance(node.target, HigherOrderOperator):
            node.target = _PLAIN.get(node.target.name(), node.target)
    return fx.GraphModule(held, graph)
