"""What an FX node's operator is: its name and tags for the C library, and whose code it runs."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from gradsan.core.graph import Flag, Kind, kind_of
from gradsan.pytorch.internals.kernels import may_communicate
from gradsan.pytorch.internals.operators import HigherOrderOperator, OpOverload, argument
from gradsan.pytorch.internals.tensors import tree_leaves

# Where each wrapper that checkpointing puts around a random operator has that operator.
_RNG_WRAPPERS = {
    "run_and_save_rng_state": 0,
    "graphsafe_run_with_rng_state": 0,
    "run_with_rng_state": 1,
}
_PURE_NAMESPACES = ("aten", "prims", "inductor", "flex_lib", "gradsan")


def is_foreign(target: Any) -> bool:
    """Whether this is a user's or a library's operator, or a collective."""
    return isinstance(target, OpOverload) and target.namespace not in _PURE_NAMESPACES


def is_attention(target: Any) -> bool:
    return (
        isinstance(target, OpOverload) and not is_foreign(target) and "attention" in target.name()
    )


def draws(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the call takes numbers from a generator."""
    if not isinstance(target, OpOverload) or torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    if is_attention(target):
        return "backward" not in target.name() and bool(argument(target, args, kwargs, "dropout_p"))
    return True


def unwrap_redraw(node: fx.Node) -> tuple[Any, Any, Any, bool]:
    """The node's target and arguments, and whether it repeats a draw from a saved state.

    The wrapper that does so sets the global generator, so it is taken off.
    """
    name = getattr(node.target, "__name__", "")
    position = _RNG_WRAPPERS.get(name)
    if position is None or name == "run_and_save_rng_state":
        return node.target, node.args, node.kwargs, False
    inner, args = node.args[position], node.args[position + 1 :]
    kwargs = {key: value for key, value in node.kwargs.items() if key != "rng_state"}
    # Checkpointing treats attention as random even without dropout.
    return inner, args, kwargs, draws(inner, args, kwargs)


def _name_of(target: Any) -> str:
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if target is torch.ops.aten.view.dtype:
        return "aten.view_dtype"
    if isinstance(target, OpOverload):
        return str(target.overloadpacket)
    return str(getattr(target, "__name__", target))


def _of_type(kind: type, target: Any, args: Any, kwargs: Any) -> list[Any]:
    """Those of a higher-order operator's arguments that have this type."""
    leaves = tree_leaves((args, kwargs)) if isinstance(target, HigherOrderOperator) else ()
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def _calls(target: Any, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any, Any]]:
    """The calls that really do the work: inside subgraphs, and of operators that are wrapped."""
    modules = _of_type(fx.GraphModule, target, args, kwargs)
    wrapped = _of_type(OpOverload, target, args, kwargs)
    if not modules:
        yield from [(inner, (), {}) for inner in wrapped] or [(target, args, kwargs)]
    for module in modules:
        for node in module.graph.nodes:
            if node.op == "call_function":
                inner = fx.node.map_arg((node.args, node.kwargs), functools.partial(_held, module))
                yield from _calls(node.target, *inner)


def _held(module: fx.GraphModule, node: fx.Node) -> Any:
    return getattr(module, str(node.target), node) if node.op == "get_attr" else node


def dtypes_inside(args: Any) -> set[Any]:
    """Of the values of the subgraphs among these arguments."""
    outermost = (leaf for leaf in tree_leaves(args) if isinstance(leaf, fx.GraphModule))
    modules = (
        part for one in outermost for part in one.modules() if isinstance(part, fx.GraphModule)
    )
    values = (node.meta.get("val") for part in modules for node in part.graph.nodes)
    return {getattr(value, "dtype", None) for value in values}


class Callees(NamedTuple):
    """What a node calls that a replay cannot simply call again."""

    taped: tuple[Any, ...] = ()  # operators that are recorded, once for each call in the graph
    kernel: str | None = None  # a Triton kernel of the user's, which can run again on copies
    linked: str | None = None  # such a kernel that may communicate, if there are other ranks
    opaque: str | None = None  # other code of the user's, which cannot be recorded
    obstacle: str | None = None  # a draw or an effect of PyTorch's own


def callees_of(target: Any, args: Any, kwargs: Any) -> Callees:
    found = Callees()
    for call in _calls(target, args, kwargs):
        name = _name_of(call[0])
        if is_foreign(call[0]):
            found = found._replace(taped=(*found.taped, call[0]))
        elif draws(*call) or kind_of(name) in (Kind.RANDOM, Kind.SEEDED, Kind.EFFECT):
            found = found._replace(obstacle=name)
        elif isinstance(call[0], HigherOrderOperator) and "triton" in name:
            linked = "a Triton kernel that may communicate" if may_communicate(call[2]) else None
            found = found._replace(kernel=name, linked=found.linked or linked)
        elif isinstance(call[0], HigherOrderOperator):
            found = found._replace(opaque=name)
    if getattr(target, "__name__", "") in _RNG_WRAPPERS:
        return Callees(obstacle=_name_of(target))
    return found


def name_and_tags(target: Any, args: Any, kwargs: Any) -> tuple[str, int]:
    """The name and tags from which the C library works out the operator's kind."""
    name, subgraphs = _name_of(target), _of_type(fx.GraphModule, target, args, kwargs)
    inner = (call for call in _calls(target, args, kwargs) if not is_foreign(call[0]))
    if draws(target, args, kwargs) or (subgraphs and any(draws(*call) for call in inner)):
        return "aten.attention_with_dropout" if is_attention(target) else name, Flag.RANDOM
    if not isinstance(target, OpOverload):
        return name, Flag.SUBGRAPH if subgraphs else 0
    if name in ("aten.max", "aten.min") and torch.Tag.pointwise in target.tags:
        name += "imum"
    accumulates = "index_put" in name and argument(target, args, kwargs, "accumulate")
    accumulates = accumulates or argument(target, args, kwargs, "reduce") in ("sum", "mean")
    return name, (
        Flag.POINTWISE * (torch.Tag.pointwise in target.tags)
        | Flag.VIEW * target.is_view
        | Flag.ACCUMULATES * bool(accumulates)
    )
