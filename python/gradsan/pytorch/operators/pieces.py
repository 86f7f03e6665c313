"""Evaluates a kept call in float64: whole, in pieces along one axis, or on the host.

Nothing here knows along which axes an operator's rows are independent. A wrong guess fails, or
gives a wrong reference, which no real gradient agrees with. So pieces can acquit a call, and only
the whole can accuse it.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gradsan.core.memory import Room
from gradsan.pytorch.operators.calls import Kept, KeptCall, Tensors
from gradsan.pytorch.tensors.snapshots import Snapshot

# Float64 copies of each input and output: the value, its gradient, a direction and a moved value.
_BYTES_PER_ELEMENT = 8 * 5
_AXES = (0, 1)
Box = tuple[slice, ...]
Differentiate = Callable[[Tensors, Tensors], Tensors]  # from a point and tangents


def _count(kept: Tensor | Snapshot) -> int:
    return math.prod(kept.shape)


def need_of(call: KeptCall) -> int:
    """The bytes that judging it whole takes, roughly."""
    return _BYTES_PER_ELEMENT * (sum(_count(call.inputs[k]) for k in call.varied) + call.elements)


def fetch(kept: Tensor | Snapshot, device: torch.device | None, box: Box = ()) -> Tensor:
    """On that device, or else on its own."""
    if isinstance(kept, Snapshot):
        is_here = device is None or device.type != "cpu"
        return (kept.window(box) if box else kept.get()) if is_here else kept.on_host()[box]
    part = kept[box] if box else kept
    return part.cpu() if device is not None and device.type == "cpu" else part


def _widened(tensor: Tensor, *, is_constant: bool) -> Tensor:
    """A contiguous copy. A constant stays expanded, since a mask may be so over all heads."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    if tensor.layout != torch.strided:
        return tensor.to(dtype) if is_constant else tensor.to_dense().to(dtype)
    distinct = tuple(slice(None if stride or not is_constant else 1) for stride in tensor.stride())
    copy = tensor[distinct].to(dtype, copy=True, memory_format=torch.contiguous_format)
    return copy if copy.shape == tensor.shape else copy.expand(tensor.shape)


@dataclasses.dataclass
class Pieces:
    call: KeptCall
    tangents: Kept
    wanted: Sequence[int]
    device: torch.device
    axes: dict[int, int] = dataclasses.field(default_factory=dict)  # of the inputs that are cut
    axis: int = 0  # of the outputs
    parts: Sequence[slice] = (slice(None),)

    def _box(self, place: int, part: slice) -> Box:
        return (*[slice(None)] * self.axes[place], part) if place in self.axes else ()

    def piece(self, part: slice) -> tuple[Tensors, Tensors]:
        """Its point and its tangents."""
        point = {
            k: _widened(
                fetch(one, self.device, self._box(k, part)), is_constant=k not in self.wanted
            )
            for k, one in self.call.inputs.items()
        }
        box = (*[slice(None)] * self.axis, part) if self.axes else ()
        return point, {
            k: _widened(fetch(one, self.device, box if one.shape else ()), is_constant=False)
            for k, one in self.tangents.items()
        }

    def gradients(self, differentiate: Differentiate) -> Tensors:
        """Of the whole. Those that are put together from pieces are in float32."""
        if not self.axes:
            return differentiate(*self.piece(self.parts[0]))
        dtype = torch.float64 if self.call.precision.itemsize > 4 else torch.float32
        sums = {
            k: torch.zeros(self.call.inputs[k].shape, dtype=dtype, device=self.device)
            for k in self.wanted
        }
        for part in self.parts:
            for place, one in differentiate(*self.piece(part)).items():
                sums[place][self._box(place, part)].add_(one)
        return sums


def _cuts(call: KeptCall, tangents: Kept, axis: int) -> Iterator[tuple[int, dict[int, int]]]:
    """Guesses: the length of an axis, and the inputs that have it."""
    shapes = {place: one.shape for place, one in call.inputs.items()}
    lead = next((one.shape for one in tangents.values() if one.shape), shapes[call.varied[0]])
    if len(lead) <= axis or lead[axis] == 1:
        return
    length = lead[axis]
    aligned = {k: axis for k, shape in shapes.items() if shape[axis : axis + 1] == (length,)}
    vectors = {k: 0 for k, shape in shapes.items() if shape == (length,)}
    leading = next(({k: axis} for k in aligned if k not in vectors), aligned)
    guesses = [aligned | vectors, leading]
    yield from ((length, one) for one in guesses[: 1 + (guesses[0] != leading)] if one)


def ways_to_evaluate(
    call: KeptCall, tangents: Kept, wanted: Sequence[int], room: Room
) -> Iterator[Pieces]:
    """The quickest first. The last is whole."""
    need = need_of(call)
    # The real gradients, a reference and a floor, in float32, stay whole.
    left = room.budget - 12 * sum(_count(call.inputs[k]) for k in wanted)
    for axis in _AXES if need > room.budget else ():
        for length, axes in _cuts(call, tangents, axis):
            uncut = _BYTES_PER_ELEMENT * sum(
                _count(call.inputs[k]) for k in wanted if k not in axes
            )
            spare = max(left - uncut, room.budget // 8)
            size = max(length * spare // max(need - uncut, 1), 1)
            parts = [slice(start, start + size) for start in range(0, length, size)]
            yield Pieces(call, tangents, wanted, call.device, axes, axis, parts)
    if need <= room.limit and call.device.type in ("cpu", "cuda"):
        yield Pieces(call, tangents, wanted, call.device)
    elif call.device.type != "cpu":
        yield Pieces(call, tangents, wanted, torch.device("cpu"))
    else:
        raise MemoryError(f"float64 would need about {need / 2**30:.1f} GiB")
