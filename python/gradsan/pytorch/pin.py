"""The pin: a rounding at just the values that the two passes could see at different precisions."""

import functools
import hashlib
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.utils import counters
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import lowering
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.virtualized import ops

from gradsan._native import LIBRARY
from gradsan.pytorch.joint import Joint, Node

# Tagged pointwise so that Inductor's passes decide about its producer as they would without it.
torch.library.define("gradsan::pin", "(Tensor x) -> Tensor", tags=(torch.Tag.pointwise,))
torch.library.impl("gradsan::pin", "CompositeExplicitAutograd", lambda x: x.clone())
PIN = torch.ops.gradsan.pin.default

# Names a value across compiles of one program.
PinKey = tuple[str, str | None, int | None]

# Splitting a larger number would overflow, so those are scaled down by it first.
_HUGE = 2.0**100


def key_of(node: Node) -> PinKey:
    return (node.name, node.site and node.site.file, node.site and node.site.line)


def _round_by_arithmetic(value: Any, dtype: torch.dtype) -> Any:
    """`value.to(dtype).float()`, bit for bit, in Inductor's scalar operations on float32."""
    info = torch.finfo(dtype)
    factor = info.eps / torch.finfo(torch.float32).eps  # 2 to the number of bits that are dropped

    def number(constant: float) -> Any:
        return ops.constant(constant, torch.float32)

    def split(x: Any) -> Any:
        """Veltkamp's splitting keeps the leading bits, and rounds ties to even."""
        scaled = ops.mul(x, number(factor + 1))
        return ops.sub(scaled, ops.sub(scaled, x))

    size = ops.abs(value)
    if info.max > _HUGE:
        scale = ops.where(ops.lt(size, number(_HUGE)), number(1), number(_HUGE))
        inverse = ops.where(ops.lt(size, number(_HUGE)), number(1), number(1 / _HUGE))
        rounded = ops.mul(split(ops.mul(size, inverse)), scale)
    else:
        rounded = split(size)
    # Subnormal numbers are evenly spaced, and as far apart as float32 numbers just above `shift`.
    shift = number(info.smallest_normal * factor)
    subnormal = ops.sub(ops.add(size, shift), shift)
    rounded = ops.where(ops.lt(size, number(info.smallest_normal)), subnormal, rounded)
    overflow = (info.max + 2.0 ** math.frexp(info.max)[1]) / 2
    rounded = ops.where(ops.ge(size, number(overflow)), number(math.inf), rounded)
    return ops.copysign(rounded, value)


@lowering.register_lowering(PIN, type_promotion_kind=None)
def _lower(x: Any) -> Any:
    """Rounds in registers, so the kernels read and write what they did before."""
    dtype = x.get_dtype()

    def by_casts(value: Any) -> Any:
        return ops.to_dtype(ops.to_dtype(value, dtype, use_compute_types=False), dtype)

    def by_arithmetic(value: Any) -> Any:
        wide = ops.to_dtype(value, torch.float32, src_dtype=dtype)
        return ops.to_dtype(_round_by_arithmetic(wide, dtype), dtype, src_dtype=torch.float32)

    # The C++ backend removes any cast that is followed by a cast back.
    return lowering.make_pointwise(by_arithmetic if x.get_device().type == "cpu" else by_casts)(x)


def _pin_node(graph: fx.Graph, node: fx.Node) -> None:
    """The rounded value takes over the name, by which the other graph knows it."""
    with graph.inserting_after(node):
        pin = graph.create_node("call_function", PIN, (node,), name=f"{node.name}_unpinned")
    node.replace_all_uses_with(pin, delete_user_cb=lambda user: user is not pin)
    pin.name, node.name = node.name, pin.name
    pin.meta = dict(node.meta)


class PinningPartitioner(CustomPartitionerFn):
    """Partitions as Inductor would, then pins both graphs. What is saved does not change."""

    def __init__(self, inner: Any = None, only: Collection[PinKey] | None = None) -> None:
        self._inner = inner
        self._only = only

    def __call__(
        self, gm: fx.GraphModule, joint_inputs: Sequence[Any], **kwargs: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        graphs = (self._inner or min_cut_rematerialization_partition)(gm, joint_inputs, **kwargs)
        joint = Joint(*graphs)
        planned = (joint.nodes[index] for index in joint.analysis.pins())
        chosen = {n.index for n in planned if self._only is None or key_of(n) in self._only}
        counters["gradsan"]["pinned"] += len(chosen)
        for module, indices in zip(
            graphs, (joint.forward_nodes, joint.backward_nodes), strict=True
        ):
            for node in list(module.graph.nodes):
                if node.op == "call_function" and indices.get(node.name) in chosen:
                    _pin_node(module.graph, node)
            module.recompile()
        return graphs[0], graphs[1]

    def uuid(self) -> str:
        """Part of the key of both graph caches, which keeps pinned graphs apart from plain ones."""
        only = None if self._only is None else sorted(self._only, key=repr)
        identity = (_digest_of_code(), self._inner and self._inner.uuid(), only)
        return hashlib.sha256(repr(identity).encode()).hexdigest()


@functools.cache
def _digest_of_code() -> str:
    """Of all that decides where the pins go and what they compute."""
    files = (Path(__file__), Path(__file__).with_name("joint.py"), LIBRARY)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
