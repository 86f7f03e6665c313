"""Runs training steps of a program from the same state again and again."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Label
from gradsan.pytorch.internals.dispatch import without_autocast
from gradsan.pytorch.internals.tensors import storage_address
from gradsan.pytorch.program.arguments import Arguments
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.program.leaves import Leaves
from gradsan.pytorch.program.state import State, named_tensors
from gradsan.pytorch.tensors.copies import random_tangent
from gradsan.pytorch.tensors.snapshots import Snapshot, contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable

# What one step gives: gradients (None if a leaf got none), outputs and changes of state.
Results = dict[Label, Tensor | None]
# The kind of a label, with no tensor, that says that an output shares an input's memory.
ALIAS = "alias"
_SPENT_GRAPH = "backward through the graph a second time"


class Steps:
    def __init__(self, arguments: Arguments, state: State, leaves: Leaves, seed: int) -> None:
        self._arguments, self._state, self._leaves, self._seed = arguments, state, leaves, seed
        # Whether it calls backward, and returns the spent loss. Its very first step tells.
        self._differentiates_itself: bool | None = None
        self._tangents: dict[tuple[int, str], Tensor] = {}

    def __call__(
        self, function: Callable[..., Any], count: int, prepare: Callable[[], None] | None = None
    ) -> Iterator[Results]:
        """Runs consecutive steps from the initial state, which `prepare` may change first."""

        def take(step: int) -> Results:
            if step == 0:
                self._state.restore()
                if prepare:
                    prepare()
            seed_everything(self._seed + step)
            return self._step(function, step)

        for step in range(count):
            try:
                results = take(step)
            except RuntimeError as error:
                if self._differentiates_itself is not None or _SPENT_GRAPH not in str(error):
                    raise
                self._differentiates_itself = True
                results = take(step)
            self._differentiates_itself = bool(self._differentiates_itself)
            yield results

    def starting_values(self) -> dict[Label, Tensor]:
        """Of the tensors that get a gradient, by its label. It puts the initial state back."""
        self._state.restore()
        return {Label(name, "gradient"): dense(leaf) for name, leaf in self._leaves.items()}

    def _step(self, function: Callable[..., Any], step: int) -> Results:
        self._leaves.forget_gradients()
        torch.clear_autocast_cache()
        held = self._dense_tensors()
        before = snapshot_all(held)
        args, kwargs = self._arguments.fresh()
        outputs = named_tensors([("output", function(*args, **kwargs))], once=False)
        self._leaves.discover(outputs)
        results: Results = {Label(n, "output"): dense(t).clone() for n, t in outputs.items()}
        storages = set(map(_storage_of, held.values())) - {0}
        results |= {Label(n, ALIAS): None for n, t in outputs.items() if _storage_of(t) in storages}
        weighted = [
            (t, self._tangent(step, name, t)) for name, t in outputs.items() if t.requires_grad
        ]
        if weighted and not self._differentiates_itself:
            tensors, tangents = zip(*weighted, strict=True)
            with without_autocast():
                torch.autograd.backward(tensors, tangents)
        gradients = {Label(name, "gradient"): leaf.grad for name, leaf in self._leaves.items()}
        gradients = {label: g if g is None else dense(g) for label, g in gradients.items()}
        return gradients | results | _changes(before, self._dense_tensors())

    def _dense_tensors(self) -> dict[str, Tensor]:
        """Inputs, buffers and parameters. A step may write to any, as a moving average does."""
        return {name: t for name, t in named_tensors(self._state.roots).items() if comparable(t)}

    def _tangent(self, step: int, name: str, output: Tensor) -> Tensor:
        if output.dim() == 0 and not output.is_complex():
            return torch.ones_like(output)
        known = self._tangents.get((step, name))
        if known is None or known.shape != output.shape:
            generator = torch.Generator().manual_seed(self._seed + len(self._tangents))
            known = self._tangents[step, name] = random_tangent(dense(output), generator)
        if type(output) is not Tensor or output.layout != torch.strided:
            return torch.ones_like(output)
        return known.to(output.dtype, copy=True)


def dense(tensor: Tensor) -> Tensor:
    """The plain tensor that stands for this one, if there is one."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        return tensor.to_local()
    if tensor.is_nested:
        return tensor.values()
    if not hasattr(tensor, "__tensor_flatten__"):
        tensor = tensor.as_subclass(Tensor) if tensor.layout == torch.strided else tensor.to_dense()
    return tensor


def local_part(tensor: Tensor) -> Tensor:
    """This rank's part of it, for which a collective may still be on its way."""
    local = dense(tensor)
    return dense(local.wait()) if hasattr(local, "wait") else local


def _storage_of(tensor: Tensor) -> int:
    return storage_address(tensor) if comparable(tensor) and tensor.numel() else 0


def _changes(before: Mapping[str, Snapshot], after: Mapping[str, Tensor]) -> Results:
    """What the step added to each tensor that it changed. Judging the change, not the sum, makes a
    missing update a fault however small it is."""
    changes: Results = {}
    for name, tensor in after.items():
        old, new = contents(before.get(name)), tensor.detach()
        wide = torch.complex128 if new.is_complex() else torch.float64
        label = Label(f"{name} (change)", "state")
        if old is None or old.shape != new.shape:
            changes[label] = new.to(wide, copy=True)
        elif not torch.equal(old, new):
            unchanged = (old == new) | (old.isnan() & new.isnan())
            changes[label] = torch.where(
                unchanged, 0, new.to(wide) - old.to(wide).nan_to_num(0, 0, 0)
            )
    return changes
