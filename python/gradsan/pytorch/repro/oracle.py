"""Chooses what a reproducer measures, and its limit, by running the reproducer's own code."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Measure, choose_measure
from gradsan.core.render import run_source
from gradsan.pytorch.internals.caches import caches_read_only
from gradsan.pytorch.internals.dynamo import forced_eager
from gradsan.pytorch.internals.settings import settings_in_force
from gradsan.pytorch.program.reference import move_inputs
from gradsan.pytorch.program.state import State, named_arguments, named_tensors
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.repro.script import Oracle, Setting
from gradsan.pytorch.tensors.copies import is_plain

_MOVED_RUNS = 6
_Key = tuple[str, tuple[int, ...]]


@dataclass(frozen=True)
class Rounding:
    """What counts as legitimate rounding for a program."""

    epsilon: float
    trusts_float64: bool  # it erases deliberate casts, as the fault may


class Survey:
    """Runs a case as the reproducer will: eagerly, compiled, and with other roundings."""

    def __init__(self, names: Mapping[str, Any], setting: Setting, rounding: Rounding) -> None:
        self._setting, self._rounding = setting, rounding
        self._names = {"torch": torch, **names}
        exec(run_source(setting.described(), "locals()"), self._names)
        self._descriptions: dict[str, str] = {}
        self._eager = self._run(eval(setting.eager, self._names))
        torch.compiler.reset()
        aligned = {"fallback_random": True} if setting.is_random else {}
        with caches_read_only(), settings_in_force(options=aligned):
            self._errors = self._distances(self._run(eval(setting.compiled, self._names)))
        self._floors = dict.fromkeys(self._errors, rounding.epsilon)
        for sample in self._samples():
            for key, floor in self._floors.items():
                moved = sample.get(key, math.inf)
                self._floors[key] = max(floor, moved) if math.isfinite(moved) else math.inf

    def _run(self, compiler: Callable[..., Any]) -> dict[str, Tensor]:
        """Each tensor that the reproducer could watch, by its expression."""
        seen = self._names["run"](compiler)
        function, args = seen["function"], seen.get("args", seen["inputs"])
        roots = [("", function), *zip(named_arguments(function, args, {}), args, strict=True)]
        names = {id(tensor): name for name, tensor in named_tensors(roots).items()}
        found = {}
        for place, tensor in enumerate(seen["inputs"]):
            name = names.get(id(tensor), f"input {place}")
            if tensor.requires_grad and tensor.is_leaf:
                found[f"inputs[{place}].grad"] = (f"the gradient for `{name}`", tensor.grad)
            elif self._setting.steps:
                found[f"inputs[{place}]"] = (f"{name} after the step", tensor)
        for place, tensor in enumerate(seen.get("outputs", ())):
            found[f"outputs[{place}]"] = (f"output {place}", tensor)
        self._descriptions = {key: text for key, (text, _) in found.items()} | self._descriptions
        return {
            key: torch.zeros(()) if tensor is None else tensor.detach().to("cpu", copy=True)
            for key, (_, tensor) in found.items()
            if (is_plain(tensor) if tensor is not None else self._setting.steps)
        }

    def _distances(self, results: Mapping[str, Tensor]) -> dict[_Key, float]:
        distances = {}
        for watched in (key for key in self._eager if key in results):
            eager, other = self._eager[watched], results[watched]
            if eager.dim() and other.dim() and eager.shape != other.shape:
                continue
            wide = torch.complex128 if eager.is_complex() else torch.float64
            difference, scale = other.to(wide) - eager.to(wide), float(eager.to(wide).norm())
            if not (scale or self._setting.steps):
                continue
            dimensions = tuple(range(difference.dim() if watched.endswith(".grad") else 0))
            for summed in dict.fromkeys([(), *((one,) for one in dimensions), dimensions]):
                part = difference.sum(summed) if summed else difference
                distances[watched, summed] = float(part.norm()) / (scale + 1e-30)
        return distances

    def _samples(self) -> Iterator[dict[_Key, float]]:
        for run in range(0 if self._rounding.trusts_float64 else 1, _MOVED_RUNS + 1):
            # The moved inputs may leave the program's domain, and some operators lack float64.
            with contextlib.suppress(Exception):
                results = self._rounded_otherwise(run)
                # A run that loses most gradients, as float64 does in `scan`, is broken.
                if 2 * _gradient_count(results) >= _gradient_count(self._eager):
                    yield self._distances(results)

    def _rounded_otherwise(self, run: int) -> dict[str, Tensor]:
        """Run 0 is in float64; the others start from inputs that are moved by a rounding."""
        states: list[State] = []
        with contextlib.ExitStack() as stack:

            def call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
                if not states:
                    states.append(State([("", function), ("args", args)]))
                    stack.callback(states[0].restore)
                    if run:
                        move_inputs(states[0], self._rounding.epsilon, run)
                    else:
                        states[0].widen()
                        stack.enter_context(Float64())
                return function(*args)

            stack.enter_context(forced_eager())
            return self._run(lambda function: lambda *args: call(function, args))

    def best(self, *, insist: bool = False) -> Oracle | None:
        """To `insist` is to take the best that there is, although rounding could explain it."""
        keys = list(self._errors)
        measures = [
            Measure(self._errors[k], self._floors[k], len(k[1]), ".grad" in k[0]) for k in keys
        ]
        if (chosen := choose_measure(measures, insist=insist)) is None:
            return None
        (watched, summed), measure = keys[chosen[0]], measures[chosen[0]]
        description = ("sums of " if summed else "") + self._descriptions[watched]
        figures = (measure.error, measure.floor, float(f"{chosen[1]:.2g}"))
        return Oracle(self._setting, watched, description, summed, *figures, is_sound=not insist)


def _gradient_count(results: Mapping[str, Tensor]) -> int:
    return sum(bool(tensor.any()) for key, tensor in results.items() if key.endswith(".grad"))


def find_oracle(
    names: Mapping[str, Any], settings: list[Setting], rounding: Rounding, *, insist: bool = False
) -> Oracle | None:
    """An oracle for the first setting that has one. `names` holds `case` and `COMPILE`."""
    survey = None
    for setting in settings:
        # The short form fits few programs, and the others raise in it.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            survey = Survey(names, setting, rounding)
            if oracle := survey.best():
                return oracle
    return survey.best(insist=True) if survey and insist else None
