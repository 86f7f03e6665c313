"""Replays the operators that address a tensor's memory, of which a replay has only the values."""

import contextlib
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.joint import ADDRESSING, Joint
from gradsan.pytorch.graph.node import Node, Symbols, resolve
from gradsan.pytorch.replay.operators import Inputs, arguments, traced_strides, with_strides
from gradsan.pytorch.tensors.layouts import is_dense

_Layout = tuple[Sequence[int], Sequence[int], int]  # shape, strides and offset


def _end_of(shape: Sequence[int], strides: Sequence[int], offset: int) -> int:
    return offset + 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _lies_on(tensor: Tensor, part: _Layout) -> bool:
    """Whether each element of the part, from the tensor's first, is one of the tensor's."""
    own = tensor.shape, tensor.stride(), 0
    if not math.prod(part[0]):
        return True
    if part[2] < 0 or _end_of(*part) > _end_of(*own):
        return False
    if is_dense(tensor):
        return True
    marks = torch.zeros(_end_of(*own), dtype=torch.bool, device="cpu")
    marks.as_strided(*own).fill_(True)
    return bool(marks.as_strided(*part).all())


def run_addressing(joint: Joint, node: Node, inputs: Inputs, symbols: Symbols) -> Tensor:
    """A copy of a view starts elsewhere in its memory, and lacks what lay around it."""
    args, kwargs = arguments(node, inputs)
    value, source, place = args[0], joint.nodes[node.inputs[0]], ADDRESSING[node.op]
    shape, steps = args[place : place + 2]
    offset = args[place + 2] if len(args) > place + 2 else kwargs.get("storage_offset")
    start = None
    with contextlib.suppress(LookupError):
        start = resolve(source.offset, symbols)
    if start is None and offset is not None:
        raise ObstacleError(f"{node.op} of a tensor whose offset is not known")
    shift, scatters = 0 if offset is None else offset - start, place > 1
    dtype = torch.promote_types(value.dtype, args[1].dtype) if scatters else value.dtype
    base = with_strides(traced_strides(source, symbols), value, dtype)
    part = shape, steps, int(base.storage_offset()) + shift
    if not _lies_on(base, (shape, steps, shift)):
        is_in_place = base is value and base.storage_offset() == start
        held = base.untyped_storage().nbytes() // base.itemsize
        if scatters or not is_in_place or _end_of(*part) > held:
            raise ObstacleError(f"{node.op} outside its tensor")
    if not scatters:
        return base.as_strided(*part)
    result = torch.as_strided_scatter(base, args[1].to(dtype), *part)
    return result.clone() if source.is_part else result
