"""The operator `gradsan::pin`, which rounds a value to its own dtype, and what places it."""

from typing import Any

import torch
from torch._dynamo.utils import counters
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import ir, lowering
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.virtualized import V, ops

__all__ = ["CustomPartitionerFn", "min_cut_rematerialization_partition"]

# Tagged pointwise so that Inductor's passes decide about its producer as they would without it.
torch.library.define("gradsan::pin", "(Tensor x) -> Tensor", tags=(torch.Tag.pointwise,))
torch.library.impl("gradsan::pin", "CompositeExplicitAutograd", lambda x: x.clone())
PIN = torch.ops.gradsan.pin.default


def count_pins(count: int) -> None:
    """Among Dynamo's counters."""
    counters["gradsan"]["pinned"] += count


def _is_written_by_a_library(x: Any, producer: torch.fx.Node) -> bool:
    """Whether `x` is a buffer that `producer` has a library fill, and so cannot be unrounded."""
    buffer = x.data.data if isinstance(x.data, ir.StorageBox) else None
    return isinstance(buffer, ir.ExternKernel) and producer in buffer.origins


@lowering.register_lowering(PIN, type_promotion_kind=None)
def _lower(x: Any) -> Any:
    """Rounds in registers, so the kernels read and write what they did before."""
    dtype = x.get_dtype()

    def by_casts(value: Any) -> Any:
        return ops.to_dtype(ops.to_dtype(value, dtype, use_compute_types=False), dtype)

    def by_bits(value: Any) -> Any:
        """The C++ backend removes a cast that is followed by a cast back. To get at the bits it
        must cast, and afterwards it no longer knows what they were cast from."""
        return ops.to_dtype_bitcast(value, dtype, dtype)

    if x.get_device().type != "cpu":
        return lowering.make_pointwise(by_casts)(x)
    pin = V.graph.current_node
    producer = pin.all_input_nodes[0]
    # That preference ends at the last convolution, whose output would be transposed to be saved.
    if producer in V.graph.nodes_prefer_channels_last:
        V.graph.nodes_prefer_channels_last.add(pin)
    # Inductor may have planned to overwrite the pin's result, so nothing else may read the buffer.
    if len(producer.users) == 1 and _is_written_by_a_library(x, producer):
        return x
    return lowering.make_pointwise(by_bits)(x)
