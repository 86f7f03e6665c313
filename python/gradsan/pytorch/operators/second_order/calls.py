"""The backward of a kept call, as a call of its own.

It takes the inputs and the tangents, and gives the gradients. What backward takes for a constant
stays one, so its derivative is the one that the job gets. Its slope is the true second derivative.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.internals.tensors import base_of
from gradsan.pytorch.operators.calls import KeptCall, Tensors, as_real
from gradsan.pytorch.operators.formulas import Named
from gradsan.pytorch.operators.functions.tapes import TapedCall, key_of
from gradsan.pytorch.tensors.copies import is_inexact

# For each element that forward computes: itself, its gradient, and the gradients of those.
_ELEMENTS = 4
_SURROGATE = 0.05  # A backward that is further from forward's derivative may be meant to be.


def is_attached(tensor: Tensor) -> bool:
    """To the graph. A view that was made without gradients only claims to be."""
    return tensor.requires_grad and (tensor.grad_fn is not None or base_of(tensor) is None)


class Backward(KeptCall):
    """Autograd's own backward of `forward`, for the `tangents` of its outputs."""

    def __init__(self, forward: KeptCall, tangents: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.take_over(forward)
        self._forward, self.elements = forward, _ELEMENTS * forward.elements
        distinct = {id(one): one for one in tangents.values()}
        places = {key: len(self.inputs) + n for n, key in enumerate(distinct)}
        self.tangent_places = {k: places[id(one)] for k, one in tangents.items()}
        self.given_tangents = [*places.values()]
        self.wanted: list[int] = []  # the places of the inputs whose gradients it gives
        self.has_stand_ins = False  # whether the tangents are zeros that stand for any
        self.keep([*distinct.values()])

    def end(self, gradients: Sequence[tuple[int, Tensor]]) -> None:
        """With the real ones, each beside the place of its input."""
        self.wanted = sorted({place for place, _ in gradients})

    @property
    def precision(self) -> torch.dtype:
        return self._forward.precision

    def apply(self, tensors: list[Tensor]) -> list[Any]:
        inputs = tensors[: len(self._forward.inputs)]
        creates_graph = torch.is_grad_enabled() and any(one.requires_grad for one in tensors)
        for place in self.wanted:
            if not inputs[place].requires_grad:
                inputs[place] = inputs[place].detach().requires_grad_()
        with torch.enable_grad():
            outputs = self._forward.apply(inputs)
            used = {k: one for k, one in self.tangent_places.items() if outputs[k].requires_grad}
            found = torch.autograd.grad(
                [outputs[k] for k in used],
                [inputs[place] for place in self.wanted],
                [tensors[place] for place in used.values()],
                create_graph=creates_graph,
                materialize_grads=True,
            )
        return [one.to_dense() for one in found]

    def is_the_derivative(self, point: Tensors) -> bool:
        """Of forward, roughly."""
        pairs = zip(
            self.apply(self.given(point)), Backward.apply(self, self.given(point)), strict=True
        )
        return all((own - exact).norm() <= _SURROGATE * exact.norm() for own, exact in pairs)


class _Tape(TapedCall):
    """Goes on from the tape of a Function's forward. It raises ObstacleError where it cannot tell
    what a tensor is attached to."""

    def __init__(
        self,
        forward: TapedCall,
        backward: Backward,
        tangents: Mapping[int, Tensor],
        origins: Mapping[Any, int],
    ) -> None:
        self._origins = origins
        super().__init__(forward.kernel, ())
        self.take_over(backward)
        self._go_on_from(forward)
        keys = {key_of(one): backward.tangent_places[k] for k, one in tangents.items()}
        if len(keys) < len(backward.given_tangents) or not self._numbers.keys().isdisjoint(keys):
            raise ObstacleError("a tangent is also another of its tensors")
        self._numbers |= keys
        # Autograd may know where these come from. Of forward, it has seen only the ends.
        self._attached = forward.ends | set(keys)
        self.records = True  # whether grad mode is on, for the call that is being heard

    def _number_of(self, tensor: Tensor) -> int:
        if is_attached(tensor) and (key := key_of(tensor)) not in self._numbers:
            # A hook on saved tensors gives back a copy, which autograd attaches as the original.
            with torch.enable_grad():
                origin = self._origins.get(get_gradient_edge(tensor)[:2])
            if origin is not None:
                self._numbers[key] = origin
                self._attached.add(key)
        number = super()._number_of(tensor)
        if self.records and is_attached(tensor):
            if key_of(tensor) not in self._attached:
                raise ObstacleError("it uses a tensor of unknown origin")
            return number
        return self._detached(number) if is_inexact(tensor.dtype) else number

    def _after(self, op: Any, given: Named, named: Named, has_drawn: bool, results: Any) -> None:
        if has_drawn:
            raise ObstacleError("it draws random numbers")
        super()._after(op, given, named, has_drawn, results)

    def _as_result(self, tensor: Any) -> int | None:
        if isinstance(tensor, Tensor):
            self._attached.discard(key := key_of(tensor))
            self._attached.update([key] * (self.records and is_attached(tensor)))
        return super()._as_result(tensor)

    def end(self, gradients: Sequence[Tensor]) -> None:
        self.records = True
        for place, one in enumerate(gradients):
            self._as_output(place, self._number_of(one), one)


class TapedBackward(Backward):
    """A Function's own backward. Make it before that, whose calls `tape` must then hear."""

    def __init__(
        self, forward: TapedCall, tangents: Mapping[int, Tensor], origins: Mapping[Any, int]
    ) -> None:
        super().__init__(forward, tangents)
        self.tape = _Tape(forward, self, tangents, origins)
        self.tape.may_miss_a_term |= forward.may_miss_a_term
        self._places: list[int] = []  # of the inputs, for each output of the tape

    def end(self, gradients: Sequence[tuple[int, Tensor]]) -> None:
        super().end(gradients)
        self._places = [place for place, _ in gradients]
        self.tape.end([one for _, one in gradients])
        self.inputs, self.shapes = self.tape.inputs, self.tape.shapes

    def apply(self, tensors: list[Tensor]) -> list[Any]:
        pairs = [*zip(self._places, self.tape.apply(tensors), strict=True)]
        return [
            sum(one.sum_to_size(tensors[place].shape) for k, one in pairs if k == place)
            for place in self.wanted
        ]

    def outputs(self, point: Tensors, wanted: Sequence[int]) -> Tensors:
        """What `item`, NumPy or a kernel has computed for backward is a constant on its tape. The
        slope is then that of forward's derivative, which backward has been found to give."""
        if not self.tape.may_miss_a_term:
            return super().outputs(point, wanted)
        outputs = super().apply(self.given(point))
        return {place: as_real(outputs[place]) for place in wanted}
