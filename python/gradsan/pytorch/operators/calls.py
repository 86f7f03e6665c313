"""A call of eager code that is kept, as a function that can be evaluated anywhere in float64."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.base.shield import tick
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.internals.tensors import has_handler
from gradsan.pytorch.operators.rounding import Rounding
from gradsan.pytorch.tensors.copies import coarsest
from gradsan.pytorch.tensors.snapshots import Snapshot, snapshot_all

Tensors = dict[int, Tensor]  # by their places among the inputs, or among the outputs
Kept = dict[int, Tensor | Snapshot]
Adjust = Callable[[list[Any]], None]  # changes the outputs that backward will read


def as_real(tensor: Tensor) -> Tensor:
    """A complex number becomes a pair, so that all else deals in real ones."""
    if has_handler(tensor) or tensor.is_nested or tensor.is_quantized or tensor.is_mkldnn:
        raise ObstacleError("it takes a nested or quantized tensor, or one of a subclass")
    if tensor.layout != torch.strided:
        return tensor
    tensor = tensor.resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class KeptCall:
    """A subclass says what the function is. `name` is how a report speaks of it."""

    name: str
    has_slopes = False  # whether its gradient is meant to be the slope of its outputs
    draws = False
    is_right = False  # whether its real gradients have been found so
    # The places of inputs to which a kernel adds 1 before it rounds them to a pixel.
    coordinates: Sequence[int] = ()
    given_tangents: Sequence[int] = ()  # their places among the inputs, if it is a backward

    def __init__(self) -> None:
        self.inputs: Kept = {}
        self.shapes: dict[int, tuple[torch.Size, torch.dtype]] = {}  # as the program has them
        self.edges: dict[int, int] = {}  # for each slot of its node, the place of that input
        self.slots: dict[int, int] = {}  # for each gradient that its node gets, that of the output
        self.dtypes: set[torch.dtype] = set()
        self.device = torch.device("cpu")
        self.elements = 0  # of what it computes

    def keep(self, tensors: Sequence[Tensor], *, with_values: bool = True) -> None:
        """As further inputs."""
        real = {len(self.inputs) + k: as_real(one.detach()) for k, one in enumerate(tensors)}
        for (place, one), given in zip(real.items(), tensors, strict=True):
            self.shapes[place] = given.shape, given.dtype
            self.dtypes.update([one.dtype] * one.is_floating_point())
            self.device = self.device if one.is_cpu else one.device
        if with_values:
            self.inputs |= snapshot_all(real)
            return
        for place, one in real.items():
            zeros = torch.zeros((), dtype=one.dtype, device="cpu").expand(one.shape)
            self.inputs[place] = Snapshot(zeros, one.device)

    def take_over(self, other: "KeptCall") -> None:
        """Its inputs, as the first ones."""
        self.inputs, self.shapes = dict(other.inputs), dict(other.shapes)
        self.edges, self.dtypes = dict(other.edges), set(other.dtypes)
        self.device = other.device

    @property
    def varied(self) -> list[int]:
        return sorted(set(self.edges.values()))

    @property
    def precision(self) -> torch.dtype:
        return coarsest(self.dtypes)

    @property
    def inner_rounding(self) -> float:
        """Of the arithmetic inside a kernel, as a share of its inputs."""
        return 4 * torch.finfo(self.precision if self.precision.itemsize > 4 else torch.float32).eps

    def apply(self, tensors: list[Tensor]) -> list[Any]:
        """The outputs. It changes none of the tensors."""
        raise NotImplementedError

    def given(self, point: Tensors) -> list[Tensor]:
        """The inputs as the program has them, complex or not."""
        pairs = ((one, self.shapes[place][1].is_complex) for place, one in point.items())
        return [torch.view_as_complex(one.contiguous()) if is_so else one for one, is_so in pairs]

    def outputs(self, point: Tensors, wanted: Sequence[int]) -> Tensors:
        tick()
        outputs = self.apply(self.given(point))
        return {place: as_real(outputs[place]) for place in wanted}

    def gradients(
        self,
        point: Tensors,
        tangents: Tensors,
        wanted: Sequence[int],
        *,
        rounding: torch.dtype | None = None,
        apply: Callable[[list[Tensor]], list[Any]] | None = None,
    ) -> Tensors:
        """With zeros for none. Each result on the way may get a `rounding`."""
        tick()
        leaves = {place: point[place].detach().requires_grad_() for place in wanted}
        mode = in_this_thread(Rounding(rounding)) if rounding else contextlib.nullcontext()
        with torch.enable_grad(), mode:
            outputs = (apply or self.apply)(self.given(point | leaves))
            used = {k: as_real(outputs[k]) for k in tangents if outputs[k].requires_grad}
            given = [tangents[k].to(one) for k, one in used.items()]
            found = used and torch.autograd.grad(
                [*used.values()], [*leaves.values()], given, allow_unused=True
            )
        return {
            place: torch.zeros_like(leaf) if one is None else one.to_dense()
            for (place, leaf), one in zip(
                leaves.items(), found or [None] * len(leaves), strict=True
            )
        }
