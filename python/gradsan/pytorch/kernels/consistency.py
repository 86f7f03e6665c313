"""Whether the backward of a kernel agrees with itself."""

import functools
import math
from collections.abc import Iterator

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import Trial
from gradsan.pytorch.kernels.trials import EXACT_FACTOR, REPEATS, Charge, Trials, agree, sketches


def repeats(trials: Trials) -> bool:
    return agree(sketches(trials.run.outputs), trials.call.outputs, REPEATS)


def _varied(trials: Trials, factor: float = 1.0, **how: bool) -> Trial | None:
    tangents = {place: factor * one for place, one in trials.tangents.items()}
    if (run := trials.call.try_run(trials.point, tangents, **how)) is None:
        return None
    values = {place: one / factor for place, one in run.gradients.items()}
    if how.get("poisons") and not agree(run.outputs, trials.run.outputs, REPEATS):
        return None
    return trials.trial(values, trials.run.gradients, lambda: trials.own_floor, trials.true_zeros)


def inconsistencies(trials: Trials) -> Iterator[Charge]:
    together = _varied(trials, EXACT_FACTOR, poisons=True, redraws=True, spreads=True)
    if together is None or together.judge().is_wrong:
        ways = {
            "unwritten-memory": lambda: _varied(trials, poisons=True),
            "unrepeatable-backward": lambda: _varied(trials, redraws=True),
            "assumed-strides": lambda: _varied(trials, spreads=True),
            "ignored-grad-output": lambda: _varied(trials, EXACT_FACTOR),
        }
        for mechanism, way in ways.items():
            trial = way()
            places = range(len(trials.call.varied))
            if trial and (
                mechanism != "unwritten-memory" or any(math.isinf(trial.error(k)) for k in places)
            ):
                yield Charge(mechanism, trial)
    yield from against_the_real_pass(trials)


def against_the_real_pass(trials: Trials) -> Iterator[Charge]:
    call = trials.call
    tangents = {place: one.get() for place, one in call.tangents.items()}
    if call.gradients and all(one.isfinite().all() for one in tangents.values()):
        again = sketches(call.run(trials.point, tangents).gradients)
        floor = functools.partial(trials.sensitivity, trials.point, tangents, None)
        mechanism = "wrong-first-call" if call.had_dense_tangents else "assumed-strides"
        yield Charge(mechanism, trials.trial(call.gradients, again, floor, trials.true_zeros))


def not_finite(trials: Trials) -> Charge:
    """Unwritten memory can hold anything, so other places are NaN once it all is."""
    poisoned = trials.call.run(trials.point, trials.tangents, poisons=True).gradients
    trial = trials.empty_trial()
    for k, place in enumerate(trials.call.varied):
        if (poisoned[place].isnan() & trials.run.gradients[place].isfinite()).any():
            trial.declare(k, "it is NaN wherever unwritten memory is")
    if not trial.judge().is_wrong:
        raise ObstacleError("its gradients are not finite")
    return Charge("unwritten-memory", trial)
