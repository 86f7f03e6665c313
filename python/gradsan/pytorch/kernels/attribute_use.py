"""Finds out, by making a kept call again, what its kernel does with its tensors' attributes."""

import copy
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import OutOfTimeError
from gradsan.pytorch.kernels.attributes import attributes_of, is_real
from gradsan.pytorch.kernels.calls import KeptCall, Run, Tensors
from gradsan.pytorch.kernels.trials import REPEATS, Trials, agree

_FACTOR = -2.0  # by which a tangent can be scaled without rounding


def settle_attributes(call: KeptCall) -> list[str]:
    """Tells the call where its gradients go. Returns why some inputs cannot be judged."""
    if not call.attributes.exist:
        return []
    trials = Trials(call)
    reasons = _find_accumulators(call, trials.point, trials.tangents)
    if not call.attributes.accumulators and not reasons and _needs_none(call, trials):
        call.attributes.exist = False
        return []
    # The attribute may be a function of the input, such as a cached transpose or a scale.
    for place in sorted(call.attributes.places.intersection(call.varied)):
        blanked = _attempt(call, trials.point, None, blank=place)
        if blanked is None or not agree(blanked.outputs, trials.run.outputs, REPEATS):
            reasons[place] = "forward reads a tensor that hangs on {}, and may derive from it"
    for place in reasons:
        call.leave_out(place)
    return [reason.format(call.kernel.input_name(place)) for place, reason in reasons.items()]


def _attempt(call: KeptCall, point: Tensors, tangents: Tensors | None, **how: Any) -> Run | None:
    try:
        return call.run(point, tangents, **how)
    except (OutOfTimeError, torch.OutOfMemoryError):
        raise
    except Exception:
        return None


def _needs_none(call: KeptCall, trials: Trials) -> bool:
    bare = copy.copy(call)
    bare.attributes = copy.copy(call.attributes)
    bare.attributes.exist = False
    ours, theirs = (
        _attempt(one, trials.point, trials.tangents, poisons=True) for one in (bare, call)
    )
    if ours is None or theirs is None:
        return False
    return agree(ours.outputs, theirs.outputs, REPEATS) and agree(
        ours.gradients, theirs.gradients, REPEATS
    )


def _find_accumulators(call: KeptCall, point: Tensors, tangents: Tensors) -> dict[int, str]:
    """A kernel that adds a gradient to an attribute returns a placeholder: None, zeros or unwritten
    memory. Such a result is the same for any grad_output, while the attribute follows that."""
    eager = copy.copy(call)
    eager.compiler = None  # Only eager code has its unwritten memory filled.

    def run(factor: float) -> Run:
        scaled = {place: factor * one for place, one in tangents.items()}
        return _attempt(eager, point, scaled, poisons=True) or call.run(point, scaled)

    first, second = run(1), run(_FACTOR)
    reasons = {}
    for place in call.varied:
        if not _same(first.gradients[place], second.gradients[place]):
            continue
        ours, theirs = (_like_owner(one.args[place]) for one in (first, second))
        names = [name for name in ours if name in theirs and not _same(ours[name], theirs[name])]
        if len(names) == 1:
            call.send_gradient(place, names[0], ours[names[0]].dtype)
        elif names:
            reasons[place] = "backward writes to several tensors that hang on {}"
    return reasons


def _like_owner(owner: Tensor) -> dict[str, Tensor]:
    found = attributes_of(owner).items()
    return {name: one for name, one in found if is_real(one) and one.numel() == owner.numel()}


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
