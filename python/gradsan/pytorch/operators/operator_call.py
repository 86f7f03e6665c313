"""One call of one of PyTorch's operators."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.tags import draws
from gradsan.pytorch.internals.hooks.training import is_accumulator
from gradsan.pytorch.internals.tensors import base_of
from gradsan.pytorch.operators import formulas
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
from gradsan.pytorch.operators.formulas import Named
from gradsan.pytorch.tensors.copies import is_inexact
from gradsan.pytorch.tensors.machine import uses_tf32
from gradsan.pytorch.tensors.stats import stats_of

# Each gives every element of its input another place or dtype, and does nothing else.
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "clone", "_to_copy"}
_PERMUTATIONS = {"t", "transpose", "permute"}
# The gradients of these, and of views, do not depend on the inputs' values.
_LINEAR = {"cat", "stack", "add", "sub", "add_", "sub_", "copy_", "sum", "mean", *_RESHAPES}
_PRODUCT = re.compile(r"mm(_|$)|conv|rnn|^(?!.*upsample).*linear")  # which may use TF32
_TANGENTS = ("grad_output", "grad_out", "grad")  # as the schemas of backward operators name them
_TF32_ROUNDING = 2.0**-11


class OperatorCall(KeptCall):
    """Make it before the call, and `complete` it afterwards."""

    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.op, self.name, self.kind = op, op.name().partition(".")[0], short_name(op)
        named, tensors = by_name(op, args, kwargs), list[Tensor]()

        def place_of(tensor: Tensor) -> int:
            same = [place for place, one in enumerate(tensors) if one is tensor]
            tensors.extend([] if same else [tensor])
            return same[0] if same else len(tensors) - 1

        self.named, self._written = with_places(named, place_of), written_by(op)
        self.draws = draws(op, args, kwargs)
        self.has_slopes = formulas.has_slopes(self.kind, named)
        self.has_slopes &= not self.draws or self.kind in formulas.FORMULAS
        self.coordinates = [place_of(named["grid"])] if "grid_sampler" in self.kind else []
        given = (named.get(name) for name in _TANGENTS)
        self.given_tangents = [place_of(one) for one in given if isinstance(one, Tensor)]
        self.layouts = [_layout(one) for one in tensors]
        # Autograd takes a write to a view for one to its base, and as_strided reads from there.
        self._window: tuple[Any, ...] | None = None
        if (self._written[:1] == ["self"] and not op.is_view) or self.kind == "as_strided":
            self._reach_the_base(tensors)
        if any(one.requires_grad and one.layout != torch.strided for one in tensors):
            raise ObstacleError("it differentiates a sparse tensor")
        self._sources = {k: (one.grad_fn, one.output_nr, one) for k, one in enumerate(tensors)}
        self.is_linear = op.is_view or self.kind in _LINEAR
        self.keep(tensors, with_values=not self.is_linear)
        self._uses_tf32 = bool(_PRODUCT.search(self.kind)) and uses_tf32(
            self.device, convolves="conv" in self.kind or "rnn" in self.kind
        )
        self._awaited: Tensor | None = named.get(formulas.KEPT_RESULTS.get(self.kind))  # type: ignore[arg-type]

    def _reach_the_base(self, tensors: list[Tensor]) -> None:
        view, base = tensors[0], base_of(tensors[0])
        if self.kind == "as_strided":
            offset = self.named["storage_offset"]
            offset = view.storage_offset() if offset is None else offset
            self.named["storage_offset"] = offset - view.storage_offset()
            self._window = (view.stride(), view.shape, view.stride(), 0)
        elif base is not None:
            if base.dtype != view.dtype:
                raise ObstacleError("it writes to a view that has another dtype than its base")
            offset = view.storage_offset() - base.storage_offset()
            self._window, tensors[0] = (base.stride(), view.shape, view.stride(), offset), base

    def complete(self, results: Any, node: Any) -> None:
        """`node` is the one that autograd has made for it."""
        sources, self._sources = self._sources, {}
        for slot, (giver, number) in enumerate(node.next_functions):
            for place, (source, own_number, tensor) in sources.items():
                is_leaf = giver is not None and is_accumulator(giver) and giver.variable is tensor
                if is_leaf or (giver is not None and giver is source and number == own_number):
                    self.edges.setdefault(slot, place)
        outputs = [sources[0][2]] if self._writes_to_a_view else listed(results)
        tensors = {k: one for k, one in enumerate(outputs) if isinstance(one, Tensor)}
        self.slots = {one.output_nr: k for k, one in tensors.items() if one.grad_fn is node}
        self._on_outputs(outputs)

    def complete_unrecorded(self, results: Any) -> None:
        """For a call that has no node. Each input and each output has the slot of its place."""
        sources, self._sources, outputs = self._sources, {}, listed(results)
        self.edges = {k: k for k, (_, _, one) in sources.items() if one.requires_grad}
        tensors = {k: one for k, one in enumerate(outputs) if isinstance(one, Tensor)}
        self.slots = {k: k for k, one in tensors.items() if is_inexact(one.dtype)}
        self._on_outputs(outputs)

    def _on_outputs(self, outputs: list[Any]) -> None:
        for place in self.slots.values():
            self.dtypes.add(as_real(outputs[place].detach()).dtype)
            self.elements += outputs[place].numel()
        kept, self._awaited = self._awaited, None
        if isinstance(result := formulas.KEPT_RESULTS.get(self.kind, ""), int):
            kept = outputs[result]
        if kept is not None:
            self.named |= with_places({"kept": kept}, lambda _: len(self.inputs))
            self.keep([kept])

    @property
    def _writes_to_a_view(self) -> bool:
        return self._window is not None and self.kind != "as_strided"

    @property
    def precision(self) -> torch.dtype:
        own = super().precision
        return torch.float16 if self._uses_tf32 and own == torch.float32 else own

    @property
    def inner_rounding(self) -> float:
        return _TF32_ROUNDING if self.precision not in self.dtypes else super().inner_rounding

    def _run(self, tensors: list[Tensor], how: Callable[[Named], list[Any]], dtype: Any) -> Any:
        if self._window is not None:
            strides, *view = self._window
            base = tensors[0].new_empty_strided(tensors[0].shape, strides).copy_(tensors[0])
            tensors = [base.as_strided(*view), *tensors[1:]]
        named = with_tensors(self.named, tensors, dtype)
        for name in self._written[self._writes_to_a_view :]:
            one = named[name]
            named[name] = [*map(torch.clone, one)] if isinstance(one, list) else one.clone()
        outputs = how(named)
        if self._writes_to_a_view:
            if outputs[0] is not tensors[0]:
                tensors[0].copy_(outputs[0])
            return [base]
        return outputs or listed(named[self._written[0]])

    def apply(self, tensors: list[Tensor], **changes: Any) -> list[Any]:
        def how(named: Named) -> list[Any]:
            named |= {"device": None} if self.kind == "_to_copy" else {}
            return evaluate(self.op, named | changes)

        return list(self._run(tensors, how, torch.float64))

    def itself(self, tensors: list[Tensor], dtype: Any = None, **changes: Any) -> list[Any]:
        """As `apply`, by the operator's own kernel. `dtype` is that of tensors which are wider."""

        def how(named: Named) -> list[Any]:
            named.pop("kept", None)
            return listed(self.op(**named | changes))

        return list(self._run(tensors, how, dtype))

    def dropout_free(self) -> dict[str, Any]:
        """The arguments that turn off a dropout whose mask cannot be seen, if it has one."""
        if self.kind == "_cudnn_rnn" and self.named["dropout"] and self.named["train"]:
            return {"dropout": 0.0, "dropout_state": None, "weight_buf": None}
        return {"dropout_p": 0.0} if self.named.get("dropout_p") else {}

    @property
    def is_plain(self) -> bool:
        """Whether its kept inputs are the operator's own arguments."""
        return self._window is None and not any(one.is_complex for _, one in self.shapes.values())

    @property
    def has_free_signs(self) -> bool:
        """Whether another dtype may give other, equally right vectors."""
        return any(word in self.kind for word in ("svd", "eig", "qr"))

    def rounded_numbers(self) -> dict[str, Any]:
        """Its thresholds and factors, as a kernel in half precision may see them."""
        numbers = {key: one for key, one in self.named.items() if isinstance(one, float)}
        return {
            key: float(torch.tensor(one, dtype=torch.float64, device="cpu").to(self.precision))
            for key, one in numbers.items()
        }

    def is_undone_by_itself(self, tangents: Tensors, gradients: Tensors) -> bool:
        """An operator that only moves elements takes its right gradient back to the tangent. That
        proves its backward, with no float64."""
        if self.kind not in _RESHAPES | _PERMUTATIONS or len(gradients) != 1 or len(tangents) != 1:
            return False
        (tangent,), (moved,) = tangents.values(), gradients.values()
        if self.shapes[0][1].is_complex or moved.numel() != tangent.numel():
            return False
        if self.kind in _PERMUTATIONS:
            moved = self.itself([moved])[0]
        stats = stats_of(moved.reshape(tangent.shape), tangent.to(moved.device))
        rounding = torch.finfo(moved.dtype).eps * (moved.dtype != tangent.dtype)
        return not stats.nonfinite_mismatches and stats.distance <= rounding * stats.norm

    def input_name(self, place: int) -> str:
        probe = with_tensors(self.named, range(len(self.inputs)), None)
        for name, item in self.named.items():
            parts = zip(*(listed([one]) for one in (item, probe[name])), strict=True)
            if any(own is not number and number == place for own, number in parts):
                return "input" if name == "self" else name
        return f"input {place}"

    def describe(self) -> str:
        def one(place: int, layout: str) -> str:
            shape, dtype = self.shapes[place]
            return f"{self.input_name(place)} {str(dtype).removeprefix('torch.')}{[*shape]}{layout}"

        real = (k for k in range(len(self.layouts)) if is_inexact(self.shapes[k][1]))
        return ", ".join(one(k, self.layouts[k]) for k in real) + f" on {self.device.type}"


def _layout(tensor: Tensor) -> str:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_contiguous():
        return ""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    if tensor.dim() in formats and tensor.is_contiguous(memory_format=formats[tensor.dim()]):
        return " in channels_last"
    return f" with strides {[*tensor.stride()]}"
