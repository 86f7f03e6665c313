"""An `autograd.Function`, as the ATen calls that its forward was heard to make.

Differentiating those calls gives the gradients that its backward should have given, and runs none
of the user's code. What a Triton or C++ kernel computes is not among them, and so shows as an
output that they do not give.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from gradsan.base.errors import ObstacleError
from gradsan.base.shield import tick
from gradsan.pytorch.graph.tags import draws
from gradsan.pytorch.internals.operators import formals
from gradsan.pytorch.kernels.kernel import NOT_ASKED, Kernel
from gradsan.pytorch.operators.arguments import (
    by_name,
    evaluate,
    listed,
    short_name,
    with_places,
    with_tensors,
    written_by,
)
from gradsan.pytorch.operators.calls import KeptCall, Tensors, as_real
from gradsan.pytorch.operators.formulas import KEPT_RESULTS, Named
from gradsan.pytorch.tensors.copies import is_inexact, wide_dtype
from gradsan.pytorch.tensors.machine import uses_tf32
from gradsan.pytorch.tensors.sketch import sketch

_MOST_CALLS = 4096
_STAIRCASES = {"round", "floor", "ceil", "trunc", "sign", "sgn", "heaviside", "floor_divide"}
_STAIRCASES |= {"bucketize", "searchsorted", "argmax", "argmin"}
# How far the outputs of the calls may be from the real ones, in half precision and in any other.
_ALIKE = (0.05, 1e-3)


class _Entry(NamedTuple):
    op: Any
    named: Named
    results: list[int | None]  # their numbers


def key_of(tensor: Tensor) -> Any:
    """An alias is the same value. The weak reference keeps a storage's identity, not its data."""
    as_real(tensor)
    if tensor.layout != torch.strided:
        raise ObstacleError(NOT_ASKED)
    place = tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()
    return StorageWeakRef(tensor.untyped_storage()), place


class TapedCall(KeptCall):
    """Make it before the forward pass. Inputs have numbers from 0 up, and results from -1 down."""

    def __init__(self, kernel: Kernel, args: Sequence[Any]) -> None:
        super().__init__()
        self.kernel, self.name = kernel, kernel.name
        self._entries: list[_Entry] = []
        self._numbers: dict[Any, int] = {}
        self._results = 0
        self._arguments: dict[int, int] = {}  # for each input, its place among the arguments
        self.output_numbers: dict[int, int] = {}
        self._sketches: Tensors = {}
        self.has_stairs = self._has_products = self.may_miss_a_term = False
        self.narrows = False  # to 8 bits of floating point, which the calls in float64 do not
        tensors = [(k, one) for k, one in enumerate(args) if isinstance(one, Tensor)]
        for slot, (argument, tensor) in enumerate(tensors):
            if any(isinstance(one, Tensor) for one in vars(tensor).values()):
                raise ObstacleError(NOT_ASKED)  # Its gradient may go to one of those.
            self._arguments.setdefault(place := self._number_of(tensor), argument)
            if tensor.requires_grad:
                self.edges[slot] = place
        # Whether something that depends on the inputs may have come in as a constant.
        self.may_miss_a_term = False
        self.ends = set(self._numbers)  # the keys of its arguments and its outputs

    def _go_on_from(self, other: "TapedCall") -> None:
        """Its calls and results, as the first ones."""
        self._entries, self._numbers = list(other._entries), dict(other._numbers)
        self._results, self._has_products = other._results, other._has_products

    def _number_of(self, tensor: Tensor) -> int:
        if (key := key_of(tensor)) not in self._numbers:
            self.may_miss_a_term |= is_inexact(tensor.dtype)
            self._as_constant(tensor)
        return self._numbers[key]

    def _as_constant(self, tensor: Tensor) -> int:
        number = self._numbers[key_of(tensor)] = len(self.inputs)
        self.keep([tensor])
        return number

    def _detached(self, number: int) -> int:
        """The number of a result with the same value, which has no derivative."""
        self._results -= 1
        named = with_places({"self": torch.empty(0)}, lambda _: number)
        self._entries.append(_Entry(torch.ops.aten.detach.default, named, [self._results]))
        return self._results

    def before(self, op: Any, args: Any, kwargs: Any) -> Callable[[Any], None]:
        if len(self._entries) >= _MOST_CALLS:
            raise ObstacleError(NOT_ASKED)
        given = by_name(op, args, kwargs)
        outs = [one.name for one in formals(op) if one.is_out]
        # What an `out` held before does not matter, unless it is a part of something else.
        unknown = [key for key in outs if key_of(given[key]) not in self._numbers]
        named = with_places(given | dict.fromkeys(unknown), self._number_of)
        return functools.partial(self._after, op, given, named, draws(op, args, kwargs))

    def _after(self, op: Any, given: Named, named: Named, has_drawn: bool, results: Any) -> None:
        name, tensors = short_name(op).rstrip("_"), listed(results)
        source = next((one for one in given.values() if isinstance(one, Tensor)), None)
        is_of_reals = source is not None and source.is_floating_point()
        self.may_miss_a_term |= is_of_reals and any(isinstance(one, float) for one in tensors)
        dtypes = [one.dtype for one in tensors if isinstance(one, Tensor)]
        is_cast = name in ("_to_copy", "copy") and is_of_reals
        self.has_stairs |= name in _STAIRCASES or (is_cast and not is_inexact(dtypes[0]))
        self.narrows |= is_cast and dtypes[0].is_floating_point and dtypes[0].itemsize == 1
        self._has_products |= "mm" in name or "conv" in name
        if has_drawn and name == "native_dropout":
            named |= with_places({"kept": tensors.pop()}, self._as_constant)
        elif has_drawn:
            for one in tensors:
                self._as_constant(one)
            return
        if dtypes or written_by(op):
            self._entries.append(_Entry(op, named, [*map(self._as_result, tensors)]))
        self.elements += 0 if op.is_view else sum(map(_elements, tensors))

    def _as_result(self, tensor: Any) -> int | None:
        if not isinstance(tensor, Tensor):
            return None
        self._results -= 1
        self._numbers[key_of(tensor)] = self._results
        self.dtypes.update([tensor.dtype] * (tensor.is_floating_point() and tensor.itemsize > 1))
        return self._results

    def complete(self, outputs: Any) -> None:
        for place, one in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
            if isinstance(one, Tensor) and is_inexact(one.dtype) and key_of(one) in self._numbers:
                self.slots[place] = place
                self._as_output(place, self._numbers[key_of(one)], one)
        if not self.slots:
            raise ObstacleError(NOT_ASKED)

    def _as_output(self, place: int, number: int, tensor: Tensor) -> None:
        self.output_numbers[place], self._sketches[place] = number, sketch(as_real(tensor.detach()))
        self.ends.add(key_of(tensor))

    @property
    def precision(self) -> torch.dtype:
        is_tf32 = self._has_products and uses_tf32(self.device, convolves=True)
        own = super().precision
        return torch.float16 if is_tf32 and own == torch.float32 else own

    def apply(self, tensors: list[Tensor]) -> list[Any]:
        values = {place: one.clone() for place, one in enumerate(tensors)}
        # Forward was free to overwrite what its derivative needs.
        writes = any(written_by(entry.op) for entry in self._entries)
        copying = torch.autograd.graph.saved_tensors_hooks(_copy_of, lambda one: one)
        with copying if writes else contextlib.nullcontext():
            for entry in self._entries:
                tick()
                results = _replay(entry.op, with_tensors(entry.named, values, torch.float64))
                values |= {k: one for k, one in zip(entry.results, results, strict=False) if k}
        numbers = self.output_numbers
        outputs = [values[numbers[k]] if k in numbers else None for k in range(max(numbers) + 1)]
        if all(one.shape == self.shapes[k][0] for k, one in enumerate(tensors)):
            self._require_real_outputs(outputs)
        return outputs

    def _require_real_outputs(self, outputs: list[Any]) -> None:
        """Once, since the first point is the real one."""
        sketches, self._sketches = self._sketches, {}
        for place, real in sketches.items():
            ours = sketch(as_real(outputs[place].detach())).to(real.device).nan_to_num(0, 0, 0)
            real = real.nan_to_num(0, 0, 0)
            if (ours - real).norm() > _ALIKE[self.precision.itemsize > 2] * real.norm():
                raise ObstacleError(NOT_ASKED)

    def input_name(self, place: int) -> str:
        return self.kernel.input_name(self._arguments[place])

    def describe(self) -> str:
        def one(place: int) -> str:
            shape, dtype = self.shapes[place]
            return f"{self.input_name(place)} {str(dtype).removeprefix('torch.')}{[*shape]}"

        return ", ".join(map(one, self.varied))


def _elements(item: Any) -> int:
    return item.numel() if isinstance(item, Tensor) else 0


def _copy_of(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


def _replay(op: Any, named: Named) -> list[Any]:
    if outs := [named.pop(one.name) for one in formals(op) if one.is_out]:
        pairs = zip(outs, listed(op.overloadpacket(**named)), strict=True)
        return [
            one if out is None or out.shape != one.shape else out.copy_(one) for out, one in pairs
        ]
    is_plain = short_name(op) in KEPT_RESULTS and "kept" not in named
    return [
        one.to(wide_dtype(one.dtype, torch.float64)) if isinstance(one, Tensor) else one
        for one in (listed(op(**named)) if is_plain else evaluate(op, named))
    ]
