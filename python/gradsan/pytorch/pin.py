"""The pin: a rounding at just those values that the two passes could see at different precisions."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import lowering
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.virtualized import ops

from gradsan._native import version
from gradsan.pytorch.joint import Joint, Node

aten = torch.ops.aten

# Tagged pointwise so that Inductor's passes decide about its producer as they would without it.
torch.library.define("gradsan::pin", "(Tensor x) -> Tensor", tags=(torch.Tag.pointwise,))
torch.library.impl("gradsan::pin", "CompositeExplicitAutograd", lambda x: x.clone())
PIN = torch.ops.gradsan.pin.default

# Names a value across compiles of one program.
PinKey = tuple[str, str | None, int | None]

# Below this, float16 numbers are evenly spaced, and as far apart as float32 numbers near 0.75.
_FLOAT16_SUBNORMAL = 2.0**-14
_SUBNORMAL_SHIFT = 0.75
# Above this, the splitting would overflow.
_LARGEST_SPLIT = 1e33


def key_of(node: Node) -> PinKey:
    return (node.name, node.site and node.site.file, node.site and node.site.line)


def round_in_float32(x: Any, dtype: torch.dtype, call: Callable[..., Any]) -> Any:
    """`x.to(dtype).float()` by Veltkamp's splitting, with `call(operator, *args)` for each step."""
    dropped_bits = 16 if dtype == torch.bfloat16 else 13
    scaled = call(aten.mul, x, 2.0**dropped_bits + 1)
    rounded = call(aten.sub, scaled, call(aten.sub, scaled, x))
    size = call(aten.abs, x)
    if dtype == torch.float16:
        fixed = call(aten.sub, call(aten.add, x, _SUBNORMAL_SHIFT), _SUBNORMAL_SHIFT)
        rounded = call(aten.where, call(aten.lt, size, _FLOAT16_SUBNORMAL), fixed, rounded)
    return call(aten.where, call(aten.lt, size, _LARGEST_SPLIT), rounded, x)


@lowering.register_lowering(PIN, type_promotion_kind=None)
def _lower(x: Any) -> Any:
    """Rounds in registers, so the kernels read and write what they did before."""
    dtype = x.get_dtype()
    if x.get_device().type == "cpu":
        # The C++ backend removes any cast that is followed by a cast back.
        wide = lowering.to_dtype(x, torch.float32)
        rounded = round_in_float32(wide, dtype, lambda op, *args: lowering.lowerings[op](*args))
        return lowering.to_dtype(rounded, dtype)
    return lowering.make_pointwise(
        lambda value: ops.to_dtype(ops.to_dtype(value, dtype, use_compute_types=False), dtype)
    )(x)


def _pin_node(graph: fx.Graph, node: fx.Node) -> None:
    """The rounded value takes over the name, by which the other graph knows it."""
    with graph.inserting_after(node):
        pin = graph.create_node("call_function", PIN, (node,), name=f"{node.name}_unpinned")
    node.replace_all_uses_with(pin, delete_user_cb=lambda user: user is not pin)
    pin.name, node.name = node.name, pin.name
    pin.meta = dict(node.meta)


class PinningPartitioner(CustomPartitionerFn):
    """Partitions as Inductor would, then pins both graphs. What is saved does not change."""

    # The number of values pinned in this process, for benchmarks.
    pinned = 0

    def __init__(self, inner: Any = None, only: Collection[PinKey] | None = None) -> None:
        self._inner = inner
        self._only = only

    def __call__(
        self, gm: fx.GraphModule, joint_inputs: Sequence[Tensor], **kwargs: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        graphs = (self._inner or min_cut_rematerialization_partition)(gm, joint_inputs, **kwargs)
        joint = Joint(*graphs)
        planned = (joint.nodes[index] for index in joint.analysis.pins())
        chosen = {n.index for n in planned if self._only is None or key_of(n) in self._only}
        PinningPartitioner.pinned += len(chosen)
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
        identity = (
            version(),
            self._inner and self._inner.uuid(),
            self._only and sorted(self._only, key=repr),
        )
        return hashlib.sha256(repr(identity).encode() + Path(__file__).read_bytes()).hexdigest()
