"""What the C library must know of an FX node's operator to classify it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils import _pytree as pytree

from gradsan._graph import Flag

# Where each wrapper that checkpointing puts around a random operator has that operator.
_RNG_WRAPPERS = {
    "run_and_save_rng_state": 0,
    "graphsafe_run_with_rng_state": 0,
    "run_with_rng_state": 1,
}


def argument(target: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
    """An operator's argument by its name in the schema, or None."""
    for position, formal in enumerate(target._schema.arguments):
        if formal.name == name:
            return args[position] if position < len(args) else kwargs.get(name)
    return None


def _is_attention(target: Any) -> bool:
    return isinstance(target, OpOverload) and "attention" in target._opname


def _draws(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if not isinstance(target, OpOverload) or torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    if _is_attention(target):
        return "backward" not in target._opname and bool(
            argument(target, args, kwargs, "dropout_p")
        )
    return True


def unwrap_attention(node: fx.Node) -> tuple[Any, Any, Any]:
    """Checkpointing treats attention as random even without dropout. This undoes that."""
    name = getattr(node.target, "__name__", "")
    position = _RNG_WRAPPERS.get(name)
    if position is None or name == "run_and_save_rng_state":
        return node.target, node.args, node.kwargs
    inner, args = node.args[position], node.args[position + 1 :]
    kwargs = {key: value for key, value in node.kwargs.items() if key != "rng_state"}
    if _is_attention(inner) and not _draws(inner, args, kwargs):
        return inner, args, kwargs
    return node.target, node.args, node.kwargs


def _name_of(target: Any) -> str:
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if target is torch.ops.aten.view.dtype:
        return "aten.view_dtype"
    if isinstance(target, OpOverload):
        return str(target.overloadpacket)
    return str(getattr(target, "__name__", target))


def name_and_tags(target: Any, args: Any, kwargs: Any) -> tuple[str, int]:
    """The name and tags from which the C library works out the operator's kind."""
    name = _name_of(target)
    modules = [a for a in pytree.tree_leaves((args, kwargs)) if isinstance(a, fx.GraphModule)]
    inner = [
        node
        for module in modules
        for part in module.modules()
        if isinstance(part, fx.GraphModule)
        for node in part.graph.nodes
    ]
    if any("c10d" in str(node.target) for node in inner):
        return f"{name} around c10d", 0
    if _draws(target, args, kwargs) or any(_draws(n.target, n.args, n.kwargs) for n in inner):
        return "aten.attention_with_dropout" if _is_attention(target) else name, Flag.RANDOM
    if not isinstance(target, OpOverload):
        return name, Flag.SUBGRAPH if modules else 0
    if name in ("aten.max", "aten.min") and torch.Tag.pointwise in target.tags:
        name += "imum"
    accumulates = "index_put" in name and argument(target, args, kwargs, "accumulate")
    accumulates = accumulates or argument(target, args, kwargs, "reduce") in ("sum", "mean")
    return name, (
        Flag.POINTWISE * (torch.Tag.pointwise in target.tags)
        | Flag.VIEW * target.is_view
        | Flag.ACCUMULATES * bool(accumulates)
    )
