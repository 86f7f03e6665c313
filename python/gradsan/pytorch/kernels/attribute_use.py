"""Finds out, by making a kept call again, what its kernel does with its tensors' attributes."""

import copy

import torch
from torch import Tensor

from gradsan.pytorch.kernels.attributes import attributes_of, is_real
from gradsan.pytorch.kernels.calls import KeptCall, Run, Tensors
from gradsan.pytorch.kernels.reruns import EXACT_FACTOR, REPEATS, KernelReruns, agree


def settle_attributes(call: KeptCall) -> list[str]:
    """Tells the call where its gradients go. Returns why some inputs cannot be judged."""
    if not call.attributes.exist:
        return []
    reruns = KernelReruns(call)
    reasons = _find_accumulators(call, reruns.point, reruns.tangents)
    if not call.attributes.accumulators and not reasons and _needs_none(call, reruns):
        call.attributes.exist = False
        return []
    # The attribute may be a function of the input, such as a cached transpose or a scale.
    for place in sorted(call.attributes.places.intersection(call.varied)):
        blanked = call.try_run(reruns.point, None, blank=place)
        if blanked is None or not agree(blanked.outputs, reruns.run.outputs, REPEATS):
            reasons[place] = "forward reads a tensor that hangs on {}, and may derive from it"
    for place in reasons:
        call.leave_out(place)
    return [reason.format(call.kernel.input_name(place)) for place, reason in reasons.items()]


def _needs_none(call: KeptCall, reruns: KernelReruns) -> bool:
    bare = copy.copy(call)
    bare.attributes = copy.copy(call.attributes)
    bare.attributes.exist = False
    ours, theirs = (
        one.try_run(reruns.point, reruns.tangents, poisons=True) for one in (bare, call)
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
        return eager.try_run(point, scaled, poisons=True) or call.run(point, scaled)

    first, second = run(1), run(EXACT_FACTOR)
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
