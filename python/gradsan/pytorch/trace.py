"""The `trace` check: the captured graphs in float64, against Dynamo's graph run eagerly in float64.

Both sides are exact to many digits, so this sees a wrong decomposition or rewrite in a network that
amplifies rounding too much for the `eager` check. The captured graphs run inside AOTAutograd's own
runtime, in place of the compiled code, so that it does the mapping of arguments and results.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from gradsan._graph import Flag, Kind
from gradsan._judge import Floor, Label, Trial
from gradsan.pytorch.arguments import random_tangent, writable_alias
from gradsan.pytorch.float64 import Float64
from gradsan.pytorch.forward import may_hold_garbage
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.randomness import Draws, aligned_draws
from gradsan.pytorch.replay import Evidence
from gradsan.pytorch.stand_in import SEEDS, WIDE, StandIn
from gradsan.pytorch.stats import comparable, compare
from gradsan.pytorch.tensors import duplicate, is_inexact, wide_dtype

# With the same random numbers, outputs agree to this or to their own rounding.
_ALIGNED_ERROR = 1e-5


class UntraceableError(Exception):
    """This graph has something that the check cannot run faithfully."""


@dataclass
class _Side:
    """One way of running the graph: its inputs that need gradients, and its outputs."""

    leaves: dict[int, Tensor]
    outputs: list[Any]


def _refuse_the_untraceable(program: fx.GraphModule, joint: Joint, args: Sequence[Any]) -> None:
    # Only arguments are copied, so running it could write to the user's own tensors.
    if [*program.parameters(), *program.buffers()]:
        raise UntraceableError("it holds tensors at fixed addresses, as a compiled optimizer does")
    for node in joint.nodes:
        unaligned = node.kind in (Kind.RANDOM, Kind.SEEDED) and (
            not node.flags & Flag.IN_FORWARD
            or node.op.startswith("higher_order.")
            or node.op in ("aten.attention_with_dropout", "prims.inductor_randint")
        )
        if unaligned or node.kind in (Kind.NATIVE, Kind.EFFECT):
            raise UntraceableError(f"{node.op} cannot be repeated in float64")
    for arg in args:
        if not (comparable(arg) or isinstance(arg, int | float)):
            raise UntraceableError(f"an input is a {type(arg).__name__}, not a plain dense tensor")
    distinct = {id(arg): arg for arg in args if isinstance(arg, Tensor) and arg.numel()}.values()
    aliased = len({arg.untyped_storage().data_ptr() for arg in distinct}) < len(distinct)
    if aliased and any(node.kind == Kind.MUTATION for node in joint.nodes):
        raise UntraceableError("it writes to an input while inputs alias each other")


def _run_side(function: Callable[..., Any], args: Sequence[Any], *, wide: bool) -> _Side:
    copies: dict[int, Tensor] = {}
    leaves: dict[int, Tensor] = {}
    for place, arg in enumerate(args):
        if isinstance(arg, Tensor) and id(arg) not in copies:
            copy = duplicate(arg, wide_dtype(arg.dtype, WIDE) if wide else None)
            if arg.requires_grad:
                leaves[place] = copy.requires_grad_()
            # An intermediate may be written to in place; a leaf may not.
            copies[id(arg)] = copy if arg.is_leaf else writable_alias(copy)
    # torch.manual_seed would leave its seed waiting for a GPU that is not yet in use.
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(0)
    return _Side(leaves, list(function(*(copies.get(id(arg), arg) for arg in args))))


def _gradients(side: _Side, tangents: dict[int, Tensor]) -> dict[int, Tensor]:
    """The gradient of each leaf, with zeros for none."""
    used = {place: t for place, t in tangents.items() if side.outputs[place].requires_grad}
    found: Sequence[Tensor | None] = [None] * len(side.leaves)
    if used and side.leaves:
        outputs = [side.outputs[place] for place in used]
        weights = [t.to(output.dtype) for t, output in zip(used.values(), outputs, strict=True)]
        with torch._C._DisableAutocast():
            found = torch.autograd.grad(
                outputs, [*side.leaves.values()], weights, allow_unused=True
            )
    pairs = zip(side.leaves.items(), found, strict=True)
    return {
        place: torch.zeros_like(leaf) if g is None else g.to_dense() for (place, leaf), g in pairs
    }


def _results(side: _Side, tangents: dict[int, Tensor]) -> dict[tuple[str, int], Tensor]:
    outputs = {
        ("output", place): output.detach()
        for place, output in enumerate(side.outputs)
        if comparable(output) and is_inexact(output.dtype)
    }
    gradients = _gradients(side, tangents) if tangents else {}
    return outputs | {("gradient", place): gradient for place, gradient in gradients.items()}


@contextlib.contextmanager
def _eagerly() -> Iterator[Draws]:
    # The hooks shield this from those of a checkpoint that the user has around the graph.
    shield = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    outer = torch._C._autograd._top_saved_tensors_default_hooks(True)
    with shield if outer else contextlib.nullcontext(), aligned_draws() as draws:
        yield draws


def check_trace(
    program: fx.GraphModule,
    joint: Joint,
    run_with: Callable[[StandIn], Callable[..., Any]],
    args: Sequence[Any],
    label: Callable[[str, int], Label],
    *,
    differentiate: bool,
) -> tuple[Trial, list[tuple[str, int]]]:
    """Judges the graph's outputs and gradients, and returns the kind and position of each.

    `run_with` gives AOTAutograd's callable with a stand-in for the compiled code. The caller sets
    the grad mode and autocast of the original call.
    """
    _refuse_the_untraceable(program, joint, args)
    generator = torch.Generator().manual_seed(0)
    with _eagerly() as draws, Float64(captured=True):
        side = _run_side(program, args, wide=True)
        tangents = {
            place: random_tangent(output, generator)
            for place, output in enumerate(side.outputs)
            if differentiate and isinstance(output, Tensor) and output.requires_grad
        }
        expected = _results(side, tangents)
    with _eagerly() as replayed:
        actual = _results(_run_side(run_with(StandIn(joint, replayed)), args, wide=False), tangents)
    unaligned = UntraceableError("its random numbers could not be aligned with eager's")
    if draws.log != replayed.log or _draws_otherwise(joint):
        raise unaligned

    trial = Trial(joint.graph.precision(), floor=Floor.OF_FLOAT64)
    keys = [
        key
        for key in expected
        if key in actual and not may_hold_garbage(joint, joint.result_node(*key))
    ]
    evidence = Evidence(trial)
    for key in keys:
        evidence.add(
            trial.add(label(*key), actual[key].dtype, actual[key].shape), actual[key], expected[key]
        )
    evidence.flush()
    if trial.judge().is_wrong:
        outputs = [place for place, (kind, _) in enumerate(keys) if kind == "output"]
        if draws.log and any(trial.error(p) > 4 * trial.floor(p) + _ALIGNED_ERROR for p in outputs):
            raise unaligned
        with _eagerly():
            eager = _results(_run_side(program, args, wide=False), tangents)
        _side_with_eager(trial, [(actual[key], expected[key], eager[key]) for key in keys])
    return trial, keys


def _draws_otherwise(joint: Joint) -> bool:
    """Whether a random operator of the graph has a kernel that `aligned_draws` does not replace."""
    aligned = ("dropout", "bernoulli", "rand", "randn", "_like", "uniform", "normal", "exponential")
    drawing = (node.op for node in joint.nodes if node.kind == Kind.RANDOM)
    return any(op not in SEEDS and not op.endswith(aligned) for op in drawing)


def _side_with_eager(trial: Trial, groups: Sequence[tuple[Tensor, Tensor, Tensor]]) -> None:
    """Excuses a result that is much nearer to plain eager than to float64.

    Float64 changes what some programs mean: an epsilon that depends on the dtype, or a cast that
    was no copy.
    """
    to_float64 = compare([(actual, expected, eager) for actual, expected, eager in groups])
    to_eager = compare([(actual, eager) for actual, _, eager in groups])
    for place, (far, near) in enumerate(zip(to_float64, to_eager, strict=True)):
        if 2 * near.stats.distance < far.stats.distance or (
            far.stats.nonfinite_mismatches and not near.stats.nonfinite_mismatches
        ):
            trial.widen(place, far.other_stats)
