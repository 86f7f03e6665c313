"""Runs one side of the `trace` check on copies of a call's arguments, and differentiates it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.autograd import packing_hook
from gradsan.pytorch.internals.dispatch import without_autocast
from gradsan.pytorch.replay.stand_in import WIDE
from gradsan.pytorch.tensors.copies import duplicate, is_inexact, wide_dtype, writable_alias
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable


@dataclass
class Side:
    """One way of running the graph: its inputs that need gradients, and its outputs."""

    leaves: dict[int, Tensor]
    outputs: list[Any]


def run_side(
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    wide: bool,
    move: Callable[[int, Tensor], Tensor] | None = None,
) -> Side:
    """`move` gets the place and the copy of each floating argument, and gives what to use."""
    copies: dict[int, Tensor] = {}
    leaves: dict[int, Tensor] = {}
    for place, arg in enumerate(args):
        if isinstance(arg, Tensor) and id(arg) not in copies:
            copy = duplicate(arg, wide_dtype(arg.dtype, WIDE) if wide else None)
            if move and copy.is_floating_point():
                copy = move(place, copy)
            if arg.requires_grad:
                leaves[place] = copy.requires_grad_()
            # An intermediate may be written to in place; a leaf may not.
            copies[id(arg)] = copy if arg.is_leaf else writable_alias(copy)
    return Side(leaves, list(function(*(copies.get(id(arg), arg) for arg in args))))


def gradients_of(side: Side, tangents: dict[int, Tensor]) -> dict[int, Tensor]:
    """The gradient of each leaf, with zeros for none."""
    used = {place: t for place, t in tangents.items() if side.outputs[place].requires_grad}
    found: Sequence[Tensor | None] = [None] * len(side.leaves)
    if used and side.leaves:
        outputs = [side.outputs[place] for place in used]
        weights = [t.to(output.dtype) for t, output in zip(used.values(), outputs, strict=True)]
        # In this thread, which has the time limit, the modes and the stand-in.
        with without_autocast(), torch.autograd.set_multithreading_enabled(False):
            found = torch.autograd.grad(
                outputs, [*side.leaves.values()], weights, allow_unused=True
            )
    pairs = zip(side.leaves.items(), found, strict=True)
    return {
        place: torch.zeros_like(leaf) if g is None else g.to_dense() for (place, leaf), g in pairs
    }


def results_of(side: Side, tangents: dict[int, Tensor]) -> dict[tuple[str, int], Tensor]:
    outputs = {
        ("output", place): output.detach()
        for place, output in enumerate(side.outputs)
        if comparable(output) and is_inexact(output.dtype)
    }
    gradients = gradients_of(side, tangents) if tangents else {}
    return outputs | {("gradient", place): gradient for place, gradient in gradients.items()}


def _park(tensor: Tensor) -> Any:
    return snapshot_all({0: tensor.detach()})[0]


def saving(*, parks: bool) -> contextlib.AbstractContextManager[Any]:
    """Our hooks also shield the check from those of a checkpoint around the graph."""
    if parks or packing_hook():
        return torch.autograd.graph.saved_tensors_hooks(_park if parks else Tensor.detach, contents)
    return contextlib.nullcontext()
