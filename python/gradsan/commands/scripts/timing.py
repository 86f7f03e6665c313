"""Measures what variants cost in the script's own steps, optimizer and data loading included."""

import dataclasses
from collections.abc import Mapping

from gradsan.core.native import Entry
from gradsan.pytorch.fix.timing import Cost
from gradsan.pytorch.program.compiler import Variant
from gradsan.worker.launches import Script

_ROUNDS = 3
_STEPS = 20
# The first step holds the script's start, and CUDA graphs are recorded in the second.
_WARM_STEPS = 2


def _warm_steps(script: Script, name: str, variant: Variant, cost: Cost) -> dict[str, Entry]:
    """Of one more launch. The first compiles afresh, and the others share its graphs."""
    launch = script.launch(
        f"timing {name}",
        change=dataclasses.asdict(variant),
        records="times",
        steps=script.invocation["steps"] or _STEPS,
        overlay=name,
        cached=False,
    )
    times = next(iter(launch.events("time")), [])
    warm = [one for one in times[_WARM_STEPS:] or times[1:] if not one["compiled"]]
    if launch.failure or not warm:
        cost.failure = f"the script {launch.failure or 'compiles in each of its steps'}"
    elif cost.compile_seconds is None:
        cost.compile_seconds = launch.most("compile_seconds")
        cost.peak_memory_bytes = max(one["peak"] or 0 for one in warm) or None
    return {one["name"]: one for one in warm}


def measure_costs(script: Script, variants: Mapping[str, Variant]) -> dict[str, Cost]:
    """Each variant is launched once in each round, in an order that turns. The same steps of one
    round pair up."""
    costs = {name: Cost(launches=_ROUNDS) for name in variants}
    launches: dict[str, list[dict[str, Entry]]] = {name: [] for name in variants}
    for turn in range(_ROUNDS):
        for name in list(variants)[:: -1 if turn % 2 else 1]:
            if not costs[name].failure:
                launches[name].append(_warm_steps(script, name, variants[name], costs[name]))
    timed = [name for name in variants if not costs[name].failure]
    everyone = [steps for name in timed for steps in launches[name]]
    common = [step for step in next(iter(everyone), ()) if all(step in one for one in everyone)]
    for name in timed:
        costs[name].step_seconds = [
            one[step]["seconds"] for one in launches[name] for step in common
        ]
        costs[name].failure = None if common else "the launches have no warm step in common"
    return costs
