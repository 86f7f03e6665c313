"""A call that a compiled backward pass has made of one of PyTorch's own kernels, as a call of the
operator whose backward that is."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.sites import Line
from gradsan.pytorch.internals.operators import formals
from gradsan.pytorch.operators.arguments import listed, short_name
from gradsan.pytorch.operators.attention import AttentionCall, is_fused_attention
from gradsan.pytorch.operators.formulas import Named
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.replay import cudnn

# Of a kernel other than attention: the elements that are worth judging, and the most in one sample.
_ENOUGH, _TOO_MANY = 1 << 20, 1 << 23
_BY_SAMPLE = ("grad_output", "input", "self", "grid")


class KeptLibraryCall(NamedTuple):
    call: OperatorCall
    tangent: Tensor
    gradients: Sequence[Tensor | None]  # by their slots


class LibraryCall(NamedTuple):
    forward: Any  # the operator
    backward: Any
    named: Named  # the arguments of backward, of which the tangent is the first
    results: Any
    line: Line | None
    reaches: Callable[[int], list[Any]]  # the nodes of the pass that a slot's gradient goes to

    @property
    def is_optional(self) -> bool:
        """The `backward` check has a reference in float64 for all but attention. It only takes for
        rounding what such a kernel gets wrong in its own dtype."""
        return not is_fused_attention(self.forward)

    def keep(self) -> KeptLibraryCall:
        named = dict(self.named)
        if not self.is_optional:
            attention = AttentionCall.of_backward(self.forward, named)
            return KeptLibraryCall(attention, next(iter(named.values())), [*self.results, None])
        # A bias's gradient is a plain sum, and is often only what is left of terms that cancel.
        wanted = [*named.get("output_mask", [True])][:2]
        gradients = [
            one if is_so else None for one, is_so in zip(listed(self.results), wanted, strict=False)
        ]
        samples = _samples_to_judge(named)
        if samples < len(named["grad_output"]):
            named |= {key: named[key][:samples] for key in _BY_SAMPLE if key in named}
            gradients = [one if one is None else one[:samples] for one in gradients]
            if "weight" in named and wanted[1]:
                named["output_mask"] = [False, True, False]
                gradients[1] = cudnn.convolution_backward(*named.values())[1]
        call = OperatorCall(self.forward, (), _for_forward(self.forward, named, wanted))
        call.complete_unrecorded(named["grad_output"])
        call.edges = {slot: slot for slot, one in enumerate(gradients) if one is not None}
        call.has_slopes = False  # `trace` takes those.
        return KeptLibraryCall(call, named["grad_output"], gradients)


def _shape_of_input(named: Named) -> torch.Size:
    given = named.get("input", named.get("self"))
    return torch.Size(named["input_size"]) if given is None else given.shape


def _samples_to_judge(named: Named) -> int:
    each = max(named["grad_output"].shape[1:].numel(), _shape_of_input(named)[1:].numel(), 1)
    if each > _TOO_MANY:
        raise ObstacleError("one sample is too large")
    return max(_ENOUGH // each, 1)


def _for_forward(op: Any, named: Named, wanted: Sequence[bool]) -> Named:
    """A compiler may pass unfilled memory for a value that backward does not read."""
    tangent = named["grad_output"]
    if "input_size" in named:
        named = named | {"self": tangent.new_zeros(len(tangent), *named["input_size"][1:])}
    elif "weight" in named:
        unread = (
            key for key, is_read in zip(("weight", "input"), wanted, strict=True) if not is_read
        )
        named = named | {key: torch.zeros_like(named[key]) for key in unread} | {"bias": None}
    elif "self" in named:
        named = named | {"self": torch.zeros_like(named["self"])}
    if "adaptive" in short_name(op):
        named = named | {"output_size": tangent.shape[-int(short_name(op)[-2]) :]}
    return {one.name: named[one.name] for one in formals(op)}
