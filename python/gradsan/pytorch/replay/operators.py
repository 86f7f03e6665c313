"""Runs one node with PyTorch's own operator, in its own dtype or in a wider one.

`inputs` holds the value of each of the node's inputs. A replay spends most of its time here.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from gradsan.base.shield import tick
from gradsan.core.graph import Kind
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Ref, Symbols, resolve
from gradsan.pytorch.internals.operators import CUDNN_ATTENTION_BACKWARD, UNSAFE_VIEW, kernel_of
from gradsan.pytorch.replay import cudnn
from gradsan.pytorch.tensors.copies import LOW_PRECISION, is_inexact, laid_out, wide_dtype
from gradsan.pytorch.tensors.layouts import is_channels_last, packed_strides

aten = torch.ops.aten
Inputs = Sequence[Any]
_LARGE = 1 << 21


def _convert(value: Any, dtype: torch.dtype) -> Tensor:
    """`to` parses a keyword three times as fast as a positional argument."""
    return value.to(dtype=dtype) if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype)


def _var_mean(
    value: Tensor, dims: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    """Over a channels-last batch, the GPU kernel takes a workspace of eight times its input, unless
    it goes over one short axis at a time."""
    if len(dims or ()) < 2 or value.numel() < _LARGE or not value.is_cuda or value.is_contiguous():
        return torch.var_mean(value, dims, correction=correction, keepdim=keepdim)
    within, means = torch.var_mean(value, dims[-1], correction=0, keepdim=True)
    between, mean = torch.var_mean(means, dims, correction=0, keepdim=keepdim)
    count = value.numel() // mean.numel()
    scale = count / (count - (1 if correction is None else correction))
    return between.add_(within.mean(dims, keepdim)).mul_(scale), mean


def _index_put(target: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    """To accumulate, the GPU kernel sorts an index for each element. Where only the last axes are
    indexed, as in the derivative of an interpolation, one for each place on those will do."""
    given = [one for one in indices if one is not None and one.dtype == torch.int64]
    lead = target.dim() - len(given)
    is_plain = len(indices) == target.dim() and all(one is None for one in indices[:lead])
    if not (accumulate and is_plain and lead and given and target.numel()) or target.itemsize < 4:
        return aten.index_put.default(target, indices, values, accumulate)
    places = given[0].new_zeros(())
    for index, size in zip(given, target.shape[lead:], strict=True):
        places = places * size + index % size
    kept = target.shape[:lead]
    added = values.to(target.device).expand(*kept, *places.shape).reshape(*kept, places.numel())
    sums = target.flatten(lead).index_add(lead, places.flatten().to(target.device), added)
    return sums.reshape(target.shape)


# These compute in the wider dtype of their two arguments, so only one of them needs to be wide.
_PROMOTING = {
    aten.add.Tensor: torch.add,
    aten.sub.Tensor: torch.sub,
    aten.mul.Tensor: torch.mul,
    aten.div.Tensor: torch.div,
}
# The same kernels, reached sooner or more safely. A replay's strides need not allow a view.
_SHORTCUTS: dict[Any, Any] = _PROMOTING | {
    aten.view.default: torch.reshape,
    UNSAFE_VIEW: torch.reshape,
    aten.permute.default: torch.permute,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.mm.default: torch.mm,
    aten.var_mean.correction: _var_mean,
    aten.index_put.default: _index_put,
    aten.view_as_complex.default: lambda x: torch.view_as_complex(x.contiguous()),
    torch.ops.prims.convert_element_type.default: _convert,
    aten.convolution.default: cudnn.convolution,
    aten.convolution_backward.default: cudnn.convolution_backward,
    CUDNN_ATTENTION_BACKWARD: cudnn.attention_backward,
}
# What attention kernels ask of the length of a row.
_ROW_ALIGNMENT = 8


def substitute(item: Any, convert: Callable[[Any], Any]) -> Any:
    """Maps `convert` over the leaves of a node's arguments or results."""
    if isinstance(item, list):
        return [substitute(part, convert) for part in item]
    if isinstance(item, tuple):
        return tuple([substitute(part, convert) for part in item])
    if isinstance(item, dict):
        return {key: substitute(part, convert) for key, part in item.items()}
    return convert(item)


class _PreparedCall(NamedTuple):
    """A node's call, with all that does not depend on its inputs worked out."""

    kernel: Any
    args: list[Any]
    kwargs: dict[str, Any]
    places: list[tuple[int, int]] | None  # each input's place and slot, unless one lies deeper


def _prepare(node: Node, wide: torch.dtype | None) -> _PreparedCall:
    def convert(item: Any) -> Any:
        if isinstance(item, fx.GraphModule):
            return _subgraph(item, wide)
        return wide_dtype(item, wide) if wide and isinstance(item, torch.dtype) else item

    args, kwargs = substitute((list(node.args), node.kwargs), convert)
    places = [(place, arg.slot) for place, arg in enumerate(args) if type(arg) is Ref]
    # A tape puts itself between an operator and its kernel.
    kernel = node.target if node.callees.taped else kernel_of(node.target)
    direct = len(places) == len(node.inputs)
    node.calls[wide] = _PreparedCall(
        _SHORTCUTS.get(node.target, kernel), args, kwargs, places if direct else None
    )
    return node.calls[wide]


def unhooked(module: fx.GraphModule) -> fx.GraphModule:
    """Until it is recompiled, its calls and those of its subgraphs pass by the job's global module
    hooks, and mind the time limit, as the body of a loop must."""

    def call(self: fx.GraphModule, *args: Any) -> Any:
        tick()
        return self.forward(*args)

    parts: list[Any] = [part for part in module.modules() if isinstance(part, fx.GraphModule)]
    for part in parts:
        part.code  # noqa: B018 - This has a lazy one recompile now.
    for part in parts:
        type(part).__call__ = call  # Each has a class to itself.
    return module


def _subgraph(module: fx.GraphModule, wide: torch.dtype | None) -> fx.GraphModule:
    """A copy that computes in `wide`."""
    result = copy.deepcopy(module)
    for part in result.modules() if wide else ():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                node.args, node.kwargs = substitute(
                    (node.args, node.kwargs), lambda item: widened(item, wide)
                )
            part.recompile()
    return unhooked(result)


def arguments(
    node: Node, inputs: Inputs, wide: torch.dtype | None = None
) -> tuple[list[Any], dict[str, Any]]:
    """The node's arguments, with each floating dtype and subgraph among them made `wide`."""
    _, args, kwargs, _ = node.calls.get(wide) or _prepare(node, wide)
    return substitute((args, kwargs), lambda a: inputs[a.slot] if type(a) is Ref else a)


def call(node: Node, inputs: Inputs, wide: torch.dtype | None = None) -> Any:
    """With the inputs as they are."""
    kernel, args, kwargs, places = node.calls.get(wide) or _prepare(node, wide)
    if places is None:
        args, kwargs = arguments(node, inputs, wide)
    else:
        args = args.copy()
        for place, slot in places:
            args[place] = inputs[slot]
    return kernel(*args, **kwargs)


def widened(item: Any, wide: Any) -> Any:
    """A floating tensor or dtype in the `wide` dtype; anything else as it is."""
    if isinstance(item, Tensor):
        return item if item.dtype == wide else item.to(dtype=wide_dtype(item.dtype, wide))
    return wide_dtype(item, wide) if isinstance(item, torch.dtype) else item


def as_traced(node: Node, value: Any, symbols: Symbols, *, layout: bool = False) -> Any:
    """The value in the node's own dtype and, if asked, with the strides that it was traced with."""
    if isinstance(value, Tensor):
        if node.dtype is None or (value.dtype == node.dtypes and not layout):
            return value
        if layout:
            return with_strides(traced_strides(node, symbols), value, node.dtype)
        return value.to(dtype=node.dtype)
    if isinstance(value, list | tuple) and isinstance(node.dtypes, list):
        pairs = zip(value, node.dtypes, strict=False)
        return [
            item.to(dtype) if isinstance(item, Tensor) and dtype else item for item, dtype in pairs
        ]
    return value


def traced_strides(node: Node, symbols: Symbols) -> tuple[int, ...] | None:
    try:
        return tuple([resolve(stride, symbols) for stride in node.strides])
    except LookupError:
        return None


def with_strides(strides: tuple[int, ...] | None, value: Tensor, dtype: torch.dtype) -> Tensor:
    if strides is None:
        return value.to(dtype).contiguous()
    if len(strides) != value.dim() or (value.stride() == strides and value.dtype == dtype):
        return value.to(dtype)
    copy = laid_out(value, strides, dtype)
    # Tracing can give a stride of 0 to a result whose elements differ, which it must not erase.
    return value.to(dtype) if 0 in strides and not copy.equal(value.to(dtype)) else copy


def _for_attention(node: Node, value: Any, symbols: Symbols) -> Any:
    """As it was traced. A copy lacks gaps, such as those of the queries in a fused projection."""
    if not isinstance(value, Tensor) or node.dtype is None:
        return value
    strides = traced_strides(node, symbols)
    if value.stride() == strides and value.dtype == node.dtype:
        return value
    if strides and 0 not in strides and value.shape[-1] % _ROW_ALIGNMENT == 0:
        strides = packed_strides(value.shape, strides)
    return with_strides(strides, value, node.dtype)


def run_native(joint: Joint, node: Node, inputs: Inputs, symbols: Symbols) -> Any:
    """As eager mode would: each input rounded to its own dtype."""
    sources = zip(map(joint.nodes.__getitem__, node.inputs), inputs, strict=True)
    if node.kind == Kind.ATTENTION:
        own = [_for_attention(source, value, symbols) for source, value in sources]
    else:
        # A user's kernel assumes the layout that it was traced with.
        layout = node.kind == Kind.NATIVE
        own = [as_traced(source, value, symbols, layout=layout) for source, value in sources]
    try:
        return call(node, own)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        # On a CPU, a norm's statistics are traced in half precision, but are really float32.
        statistics = [k for k, index in enumerate(node.inputs) if _is_statistic(joint.nodes[index])]
        if not statistics:
            raise
        for slot in statistics:
            own[slot] = inputs[slot].float()
        return call(node, own)


def _is_statistic(node: Node) -> bool:
    """Whether it is a further result of a kernel, in half precision."""
    return bool(node.kind == Kind.ITEM and node.args[1] and node.dtype in LOW_PRECISION)


def run_wide(node: Node, inputs: Inputs, wide: torch.dtype) -> Any:
    """With every floating input and result in the `wide` dtype."""
    if node.kind == Kind.CAST and isinstance(inputs[0], Tensor) and not node.kwargs.get("device"):
        dtype = wide_dtype(node.dtype or inputs[0].dtype, wide)
        return inputs[0] if inputs[0].dtype == dtype else inputs[0].to(dtype=dtype)
    if node.target in _PROMOTING:
        for value in inputs:
            if isinstance(value, Tensor) and value.dtype == wide and value.dim():
                return call(node, inputs, wide)
    wides = [widened(value, wide) for value in inputs]
    if node.kind == Kind.OPAQUE:
        # A kernel can be wrong for one layout, and so would the reference then be.
        wides = [one.contiguous() if is_channels_last(one) else one for one in wides]
    return call(node, wides, wide)


def run_view(node: Node, inputs: Inputs) -> Any:
    """In whatever dtype its input has. A replay writes to no value, so it needs no copy of one."""
    return inputs[0] if node.op == "aten.clone" else call(node, inputs)


def undo_reshape(reshape: Node, base: Node, symbols: Symbols, value: Tensor) -> Tensor:
    """The base of which `value` is a reshape or a permutation."""
    if reshape.target is aten.permute.default:
        order = [axis % value.dim() for axis in reshape.args[1]]
        return value.permute([order.index(axis) for axis in range(value.dim())])
    return value.reshape([resolve(size, symbols) for size in base.shape])


def is_nominal(node: Node, value: Any) -> bool:
    """Whether the value has the dtype that the graph gives it."""
    return not isinstance(value, Tensor) or value.dtype == node.dtype or not is_inexact(value.dtype)
