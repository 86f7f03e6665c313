"""The operator `gradsan::pin`, which rounds a value to its own dtype, and what places it."""

import math
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import lowering
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.virtualized import ops

__all__ = ["CustomPartitionerFn", "min_cut_rematerialization_partition"]

# Tagged pointwise so that Inductor's passes decide about its producer as they would without it.
torch.library.define("gradsan::pin", "(Tensor x) -> Tensor", tags=(torch.Tag.pointwise,))
torch.library.impl("gradsan::pin", "CompositeExplicitAutograd", lambda x: x.clone())
PIN = torch.ops.gradsan.pin.default

# Splitting a larger number would overflow, so those are scaled down by it first.
_HUGE = 2.0**100


def count_pins(count: int) -> None:
    """Among Dynamo's counters."""
    counters["gradsan"]["pinned"] += count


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
