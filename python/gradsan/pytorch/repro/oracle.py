"""Chooses what a reproducer measures, and its limit, by running the reproducer's own code.

A distance from eager mode shows a fault only if rounding cannot move it as far. With split rounding
a gradient as a whole is often that sensitive, but its sum along the normalised dimension is not:
every consistent rounding gives the same sum. So sums are candidates too.
"""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.caches import caches_read_only
from gradsan.pytorch.eager import move_inputs
from gradsan.pytorch.float64 import Float64
from gradsan.pytorch.repro.script import Oracle, Setting
from gradsan.pytorch.stance import forced_eager
from gradsan.pytorch.state import State, named_arguments, named_tensors
from gradsan.pytorch.tensors import is_plain

_MOVED_RUNS = 6
# How many times the floor an error must be. A sum has few terms, so its floor is less certain.
_MARGIN, _MARGIN_OF_SUMS = 4, 10
# From this many times the floor, the plainer measure is the better one.
_AMPLE = 30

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
        exec(setting.run_source("locals()"), self._names)
        self._descriptions: dict[str, str] = {}
        self._eager = self._run(eval(setting.eager, self._names))
        torch._dynamo.reset()
        aligned = {"fallback_random": True} if setting.is_random else {}
        with caches_read_only(), torch._inductor.config.patch(aligned):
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
                found[f"inputs[{place}].grad"] = (f"gradient of {name}", tensor.grad)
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

    def _margin(self, key: _Key) -> float:
        error, floor = self._errors[key], self._floors[key]
        return 0.0 if math.isinf(floor) else error / floor if math.isfinite(error) else math.inf

    def _oracle(self, key: _Key, limit: float) -> Oracle:
        watched, summed = key
        description = self._descriptions[watched] + (", summed" if summed else "")
        figures = (self._errors[key], self._floors[key], float(f"{limit:.2g}"))
        return Oracle(self._setting, watched, description, summed, *figures)

    def best(self) -> Oracle | None:
        """The measure that sets the compiled run furthest apart from rounding, if any does."""
        clear = [
            k for k in self._errors if self._margin(k) >= (_MARGIN_OF_SUMS if k[1] else _MARGIN)
        ]
        if not clear:
            return None
        key = max(
            clear,
            key=lambda k: (
                min(self._margin(k), _AMPLE),
                -len(k[1]),
                ".grad" in k[0],
                self._margin(k),
            ),
        )
        error, floor = self._errors[key], self._floors[key]
        if not math.isfinite(error):
            return self._oracle(key, max(0.1, _MARGIN * floor))
        error = min(error, max(1.0, _AMPLE * floor))
        return self._oracle(key, max(math.sqrt(error * floor), error / 10))

    def nearest_to_sound(self) -> Oracle | None:
        """The best that there is when rounding could explain every measure."""
        differing = [key for key, error in self._errors.items() if not key[1] and error > 0]
        key = max(differing, key=self._margin, default=None)
        if key is None:
            return None
        oracle = self._oracle(key, min(self._errors[key], 1) / 2)
        return dataclasses.replace(oracle, is_sound=False)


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
    return survey.nearest_to_sound() if survey and insist else None
