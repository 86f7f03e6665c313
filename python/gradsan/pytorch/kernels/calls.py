"""One real call of a kernel, kept so that it can be made again on copies."""

import contextlib
import random
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.base.shield import tick
from gradsan.pytorch.internals.dispatch import (
    empty_tensors_full_of_nan,
    in_this_thread,
    with_function_modes,
)
from gradsan.pytorch.internals.hooks.frames import compiled_by, without_compiling
from gradsan.pytorch.internals.hooks.functions import apply_of
from gradsan.pytorch.kernels.attributes import Attributes, is_real, widened
from gradsan.pytorch.kernels.kernel import Kernel
from gradsan.pytorch.program.state import named_tensors
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.tensors.copies import coarsest, duplicate, writable_alias
from gradsan.pytorch.tensors.generators import Generators
from gradsan.pytorch.tensors.modes import ambient_modes, unnoticed
from gradsan.pytorch.tensors.sketch import sketch
from gradsan.pytorch.tensors.snapshots import Snapshot, snapshot_all
from gradsan.pytorch.tensors.stats import comparable

Tensors = dict[int, Tensor]  # by their places among the arguments, or among the outputs


def listed(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


class Run(NamedTuple):
    outputs: Tensors
    gradients: Tensors
    args: Sequence[Any] = ()  # as the kernel left them, if they have attributes


class KeptCall:
    """Make it before the forward pass. `compiler` is what compiles that, if anything does."""

    def __init__(self, kernel: Kernel, function: type, args: Sequence[Any], compiler: Any) -> None:
        self.kernel, self.function, self.compiler = kernel, function, compiler
        tensors = {k: one for k, one in enumerate(args) if isinstance(one, Tensor)}
        self._slots = [(k, one.shape, one.dtype) for k, one in tensors.items()]
        # Forward may read a weight through the module that it is handed, and so not see a copy.
        reached = named_tensors([("", [one for one in args if not isinstance(one, Tensor)])])
        self.shared = [k for k, one in tensors.items() if any(one is t for t in reached.values())]
        tensors = {place: one for place, one in tensors.items() if place not in self.shared}
        self.varied = [k for k, one in tensors.items() if one.requires_grad and one.numel()]
        self._trained = tuple(self.varied)
        self.weights = [k for k in self.varied if isinstance(tensors[k], torch.nn.Parameter)]
        if not all(is_real(tensors[place]) for place in self.varied):
            raise ObstacleError("an input is complex, sparse, float8 or of a tensor subclass")
        self.device = tensors[self.varied[0]].device if self.varied else torch.device("cpu")
        self.generators, self.modes = Generators(self.device), ambient_modes()
        self.dtypes = {one.dtype for one in tensors.values() if is_real(one)}
        self.autocast = None
        if torch.is_autocast_enabled(self.device.type):
            self.autocast = torch.get_autocast_dtype(self.device.type)
        plain = {k: one.detach() for k, one in tensors.items() if comparable(one)}
        self.args: list[Any] = list(args)
        for place, snapshot in snapshot_all(plain).items():
            self.args[place] = snapshot
        with unnoticed():
            self.attributes = Attributes({place: tensors[place] for place in plain})
        # Filled in as the real passes go: sketches of their results, and what backward got.
        self.draws = False
        self.outputs: Tensors = {}
        self.tangents: dict[int, Snapshot] = {}
        self.had_dense_tangents = True
        self.gradients: Tensors = {}
        self._before_backward = self.generators

    def on_outputs(self, outputs: Any) -> None:
        self.draws = self.generators.have_moved
        self.attributes.after_forward()
        real = {place: one for place, one in enumerate(listed(outputs)) if is_real(one)}
        self.outputs = {place: sketch(one.detach()) for place, one in real.items()}
        self.dtypes |= {one.dtype for one in real.values()}

    def on_tangents(self, tangents: Sequence[Any]) -> None:
        """An output that gets none may be meant for logging alone."""
        if any(one is not None and not is_real(one) for one in tangents):
            raise ObstacleError("an output is complex, sparse, float8 or of a tensor subclass")
        used = {k: one for k in self.outputs if (one := tangents[k]) is not None}
        self.tangents = snapshot_all(used)
        self.outputs = {place: self.outputs[place] for place in used}
        self.had_dense_tangents = all(one.is_contiguous() for one in used.values())
        self._before_backward = Generators(self.device)
        self.attributes.before_backward()

    def on_gradients(self, gradients: Sequence[Any]) -> None:
        """There is one for each tensor among the arguments, as backward returned it."""
        self.draws |= self._before_backward.have_moved
        self.gradients = {
            place: sketch(one.sum_to_size(shape).to(dtype))
            for (place, shape, dtype), one in zip(self._slots, gradients, strict=False)
            if place in self.varied and is_real(one)
        }
        self.attributes.after_backward()

    def send_gradient(self, place: int, name: str, dtype: torch.dtype) -> None:
        """From now on, the gradient of this input is what backward adds to that attribute."""
        self.attributes.accumulators[place] = name
        self.dtypes.add(dtype)
        self.gradients.pop(place, None)
        if (place, name) in self.attributes.received:
            self.gradients[place] = self.attributes.received[place, name]

    def leave_out(self, place: int) -> None:
        """This input still requires a gradient, but that is not judged."""
        self.varied.remove(place)
        self.gradients.pop(place, None)
        self.attributes.accumulators.pop(place, None)

    @property
    def precision(self) -> torch.dtype:
        return coarsest(self.dtypes | ({self.autocast} if self.autocast else set()))

    @property
    def others(self) -> list[Any]:
        """The arguments that are not copied."""
        return [one for one in self.args if not isinstance(one, Snapshot)]

    def point(self, dtype: torch.dtype | None = None) -> Tensors:
        """The plain tensors among the arguments, of which those that are narrower get `dtype`."""
        kept = {k: one for k, one in enumerate(self.args) if isinstance(one, Snapshot)}
        return {place: widened(one.exact(), dtype) for place, one in kept.items()}

    def copies(
        self, point: Tensors, dtype: torch.dtype | None, blank: int | None = None
    ) -> tuple[list[Any], Tensors]:
        """Arguments for one call, and their leaves. A kernel may write to what it gets."""
        args, leaves = list(self.args), {}
        for place, tensor in point.items():
            args[place] = duplicate(tensor)
        for place in self._trained:
            leaves[place] = args[place].requires_grad_()
            args[place] = writable_alias(leaves[place])
        self.attributes.put_on(args, dtype, blank=blank)
        return args, {place: leaves[place] for place in self.varied}

    def conditions(
        self, dtype: torch.dtype | None, *, poisons: bool = False
    ) -> contextlib.ExitStack:
        """As in the real call, or for one in a wider `dtype`."""
        tick()
        if self.draws:
            self.generators.restore()
        stack = contextlib.ExitStack()
        if dtype or (poisons and not self.compiler):
            stack.enter_context(without_compiling())
        if poisons and not self.compiler:
            stack.enter_context(empty_tensors_full_of_nan())
        if dtype == torch.float64:
            stack.enter_context(in_this_thread(Float64()))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(with_function_modes())
        return stack

    def autocasting(self, dtype: torch.dtype | None) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        if dtype is None:
            stack.enter_context(self.modes())
            stack.enter_context(torch.enable_grad())
        return stack

    def run(
        self,
        point: Tensors,
        tangents: Tensors | None = None,
        dtype: torch.dtype | None = None,
        *,
        poisons: bool = False,
        redraws: bool = False,
        spreads: bool = False,
        blank: int | None = None,
    ) -> Run:
        """Forward and, with `tangents`, backward. That `poisons` unwritten memory with NaN, finds
        the generators elsewhere if it `redraws`, and gets other strides if it `spreads`. The
        tensors that hang on the argument at `blank` hold zeros."""
        with self.conditions(dtype, poisons=poisons):
            args, leaves = self.copies(point, dtype, blank)
            with self.autocasting(dtype):
                compiler = None if dtype else self.compiler
                outputs = listed(compiled_by(compiler, apply_of(self.function), *args))
            # Backward may write to an output too.
            values = {k: outputs[k].detach().clone() for k in self.tangents}
            if tangents is None:
                return Run(values, {})
            if redraws and self.draws:
                _draw_once(self.device)
            given = [_laid(one, outputs[k].dtype, spreads) for k, one in tangents.items()]
            self.attributes.put_on(args, dtype, backward=True)
            returned = gradients_of([outputs[k] for k in tangents], leaves, given)
            kept = args if self.attributes.exist else ()
            return Run(values, self.attributes.gradients(args, returned), kept)

    def try_run(self, point: Tensors, tangents: Tensors | None, **how: Any) -> Run | None:
        """None if the kernel refuses that, which is no silent fault."""
        try:
            return self.run(point, tangents, **how)
        except (OutOfTimeError, torch.OutOfMemoryError):
            raise
        except Exception:
            return None


def gradients_of(outputs: list[Tensor], leaves: Tensors, tangents: list[Tensor]) -> Tensors:
    """With zeros for none."""
    found = torch.autograd.grad(outputs, [*leaves.values()], tangents, allow_unused=True)
    return {
        place: torch.zeros_like(leaf) if one is None else one.to_dense()
        for (place, leaf), one in zip(leaves.items(), found, strict=True)
    }


def _laid(tangent: Tensor, dtype: torch.dtype, spreads: bool) -> Tensor:
    """A copy. One that `spreads` has its axes in reverse order, and gaps that may be read."""
    if not spreads:
        return tangent.to(dtype, copy=True, memory_format=torch.contiguous_format)
    room = tangent.new_zeros((*reversed(tangent.shape), 2), dtype=dtype)
    return room[..., 0].permute(tuple(reversed(range(tangent.dim())))).copy_(tangent)


def _draw_once(device: torch.device) -> None:
    random.random()
    if numpy := sys.modules.get("numpy.random"):
        numpy.random()
    for where in {torch.device("cpu"), device}:
        torch.rand((), device=where)
