"""Whether the backward of a kernel agrees with itself."""

import functools
import math
from collections.abc import Iterator

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import Comparison
from gradsan.pytorch.kernels.reruns import (
    EXACT_FACTOR,
    REPEATS,
    KernelFault,
    KernelReruns,
    agree,
    sketches,
)


def repeats(reruns: KernelReruns) -> bool:
    return agree(sketches(reruns.run.outputs), reruns.call.outputs, REPEATS)


def _varied(reruns: KernelReruns, factor: float = 1.0, **how: bool) -> Comparison | None:
    tangents = {place: factor * one for place, one in reruns.tangents.items()}
    if (run := reruns.call.try_run(reruns.point, tangents, **how)) is None:
        return None
    values = {place: one / factor for place, one in run.gradients.items()}
    if how.get("poisons") and not agree(run.outputs, reruns.run.outputs, REPEATS):
        return None
    return reruns.comparison(
        values, reruns.run.gradients, lambda: reruns.own_floor, reruns.true_zeros
    )


def inconsistencies(reruns: KernelReruns) -> Iterator[KernelFault]:
    together = _varied(reruns, EXACT_FACTOR, poisons=True, redraws=True, spreads=True)
    if together is None or together.judge().is_wrong:
        ways = {
            "unwritten-memory": lambda: _varied(reruns, poisons=True),
            "unrepeatable-backward": lambda: _varied(reruns, redraws=True),
            "assumed-strides": lambda: _varied(reruns, spreads=True),
            "ignored-grad-output": lambda: _varied(reruns, EXACT_FACTOR),
        }
        for mechanism, way in ways.items():
            comparison = way()
            places = range(len(reruns.call.varied))
            if comparison and (
                mechanism != "unwritten-memory"
                or any(math.isinf(comparison.error(k)) for k in places)
            ):
                yield KernelFault(mechanism, comparison)
    yield from against_the_real_pass(reruns)


def against_the_real_pass(reruns: KernelReruns) -> Iterator[KernelFault]:
    call = reruns.call
    tangents = {place: one.get() for place, one in call.tangents.items()}
    if call.gradients and all(one.isfinite().all() for one in tangents.values()):
        again = sketches(call.run(reruns.point, tangents).gradients)
        floor = functools.partial(reruns.sensitivity, reruns.point, tangents, None)
        mechanism = "wrong-first-call" if call.had_dense_tangents else "assumed-strides"
        yield KernelFault(
            mechanism, reruns.comparison(call.gradients, again, floor, reruns.true_zeros)
        )


def not_finite(reruns: KernelReruns) -> KernelFault:
    """Unwritten memory can hold anything, so other places are NaN once it all is."""
    poisoned = reruns.call.run(reruns.point, reruns.tangents, poisons=True).gradients
    comparison = reruns.empty_comparison()
    for k, place in enumerate(reruns.call.varied):
        if (poisoned[place].isnan() & reruns.run.gradients[place].isfinite()).any():
            comparison.declare(k, "it is NaN wherever unwritten memory is")
    if not comparison.judge().is_wrong:
        raise ObstacleError("its gradients are not finite")
    return KernelFault("unwritten-memory", comparison)
