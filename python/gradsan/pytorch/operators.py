"""Runs one node with PyTorch's own operator, in its own dtype or in a wider one."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from gradsan._graph import Kind
from gradsan.pytorch.joint import Joint, Node, Ref, Symbols, resolve
from gradsan.pytorch.tensors import LOW_PRECISION, is_inexact, laid_out, wide_dtype

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default
Values = dict[int, Any]


def substitute(item: Any, convert: Callable[[Any], Any]) -> Any:
    """Maps `convert` over the leaves of a node's arguments or results."""
    if isinstance(item, list):
        return [substitute(part, convert) for part in item]
    if isinstance(item, tuple):
        return tuple([substitute(part, convert) for part in item])
    if isinstance(item, dict):
        return {key: substitute(part, convert) for key, part in item.items()}
    return convert(item)


def _arguments(node: Node, convert: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
    """`substitute` on the node's arguments, which skips the constant ones: replays spend their time
    here."""
    args = list(node.args)
    for place in node.variable:
        arg = args[place]
        args[place] = convert(arg) if type(arg) is Ref else substitute(arg, convert)
    return args, substitute(node.kwargs, convert) if node.kwargs else {}


def widened(item: Any, wide: torch.dtype) -> Any:
    """A floating tensor, dtype or subgraph in the `wide` dtype; anything else as it is."""
    if isinstance(item, Tensor):
        return item if item.dtype == wide else item.to(wide_dtype(item.dtype, wide))
    if isinstance(item, torch.dtype):
        return wide_dtype(item, wide)
    return _wide_subgraph(item, wide) if isinstance(item, fx.GraphModule) else item


def _wide_subgraph(module: fx.GraphModule, wide: torch.dtype) -> fx.GraphModule:
    result = copy.deepcopy(module)
    for part in result.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = substitute(
                    (node.args, node.kwargs), lambda item: widened(item, wide)
                )
            part.recompile()
    return result


def as_traced(node: Node, value: Any, symbols: Symbols, *, layout: bool = False) -> Any:
    """The value in the node's own dtype and, if asked, with the strides that it was traced with."""
    if isinstance(value, list | tuple) and isinstance(node.dtypes, list):
        pairs = zip(value, node.dtypes, strict=False)
        return [
            item.to(dtype) if isinstance(item, Tensor) and dtype else item for item, dtype in pairs
        ]
    if (
        not isinstance(value, Tensor)
        or node.dtype is None
        or (value.dtype == node.dtype and not layout)
    ):
        return value
    return with_traced_strides(node, value, symbols, node.dtype) if layout else value.to(node.dtype)


def with_traced_strides(node: Node, value: Tensor, symbols: Symbols, dtype: torch.dtype) -> Tensor:
    try:
        strides = tuple(resolve(stride, symbols) for stride in node.strides)
    except LookupError:
        return value.to(dtype).contiguous()
    if len(strides) != value.dim() or (value.stride() == strides and value.dtype == dtype):
        return value.to(dtype)
    copy = laid_out(value, strides, dtype)
    # Tracing can give a stride of 0 to a result whose elements differ, which it must not erase.
    return value.to(dtype) if 0 in strides and not copy.equal(value.to(dtype)) else copy


def run_native(joint: Joint, node: Node, values: Values, symbols: Symbols) -> Any:
    """As eager mode would: each input rounded to its own dtype."""
    # Attention kernels and users' kernels assume the layout that they were traced with.
    layout = node.kind in (Kind.ATTENTION, Kind.NATIVE)

    def convert(item: Any) -> Any:
        if not isinstance(item, Ref):
            return item
        return as_traced(joint.nodes[item.index], values[item.index], symbols, layout=layout)

    args, kwargs = _arguments(node, convert)
    if node.target is _CONVERT and isinstance(args[0], Tensor):
        return args[0].to(args[1])  # the primitive spends far longer in Python
    try:
        return node.target(*args, **kwargs)
    except RuntimeError:
        # On a CPU, a norm's statistics are traced in half precision, but are really float32.
        statistics = [place for place in node.variable if _is_statistic(joint, node.args[place])]
        if not statistics:
            raise
        for place in statistics:
            args[place] = values[node.args[place].index].float()
        return node.target(*args, **kwargs)


def _is_statistic(joint: Joint, argument: Any) -> bool:
    """Whether it is a further result of a kernel, in half precision."""
    node = joint.nodes[argument.index] if isinstance(argument, Ref) else None
    return bool(node and node.kind == Kind.ITEM and node.args[1] and node.dtype in LOW_PRECISION)


def wide_arguments(node: Node, values: Values, wide: torch.dtype) -> Any:
    def convert(item: Any) -> Any:
        return widened(values[item.index] if isinstance(item, Ref) else item, wide)

    return _arguments(node, convert)


def run_wide(node: Node, values: Values, wide: torch.dtype) -> Any:
    """With every floating input and result in the `wide` dtype."""
    args, kwargs = wide_arguments(node, values, wide)
    if node.kind == Kind.CAST and isinstance(args[0], Tensor) and not kwargs.get("device"):
        return args[0].to(wide_dtype(node.dtype or args[0].dtype, wide))
    return node.target(*args, **kwargs)


def run_view(joint: Joint, node: Node, values: Values, symbols: Symbols) -> Any:
    """In whatever dtype its input has. A replay's strides need not be the traced ones."""
    args, kwargs = _arguments(
        node, lambda item: values[item.index] if isinstance(item, Ref) else item
    )
    if node.target in (aten.view.default, aten._unsafe_view.default):
        return args[0].reshape(args[1])
    if node.target is aten.as_strided.default:
        base = with_traced_strides(joint.nodes[node.inputs[0]], args[0], symbols, args[0].dtype)
        return node.target(base, *args[1:], **kwargs)
    if node.target is aten.view_as_complex.default:
        return node.target(args[0].contiguous())
    return node.target(*args, **kwargs)


def undo_reshape(reshape: Node, base: Node, value: Tensor, symbols: Symbols) -> Tensor:
    """The base of which `value` is a reshape or a permutation."""
    if reshape.target is aten.permute.default:
        order = [axis % value.dim() for axis in reshape.args[1]]
        return value.permute([order.index(axis) for axis in range(value.dim())])
    return value.reshape([resolve(size, symbols) for size in base.shape])


def is_nominal(node: Node, value: Any) -> bool:
    """Whether the value has the dtype that the graph gives it."""
    return not isinstance(value, Tensor) or value.dtype == node.dtype or not is_inexact(value.dtype)


def run_seeded(node: Node, values: Values) -> Tensor:
    """The very numbers that Inductor draws from a seed, which only its own kernel reproduces."""
    seed = next(values[index] for index in node.inputs if isinstance(values[index], Tensor))

    def convert(item: Any) -> Any:
        value = values[item.index] if isinstance(item, Ref) else item
        return _SEED if value is seed else value

    args = tuple(tuple(a) if isinstance(a, list) else a for a in substitute(node.args, convert))
    draw = _compile_draw(node.target, args, tuple(node.kwargs.items()), seed.device)
    return draw(seed.clone())[0]


_SEED = object()


@functools.lru_cache(maxsize=64)
def _compile_draw(target: Any, args: Any, kwargs: Any, device: torch.device) -> Any:
    from gradsan.pytorch.hooks import compile_unobserved

    graph = fx.Graph()
    seed = graph.placeholder("seed")
    call = graph.call_function(target, tuple(seed if a is _SEED else a for a in args), dict(kwargs))
    graph.output((call,))
    example = torch.zeros((), dtype=torch.int64, device=device)
    return compile_unobserved(fx.GraphModule(torch.nn.Module(), graph), [example])
