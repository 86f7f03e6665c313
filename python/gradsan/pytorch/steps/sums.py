"""Whether a half-precision `.grad` still is the sum of what the backward passes gave it.

A few elements of each gradient are summed twice: as autograd does, and in float32. Both sums start
anew wherever `.grad` is no longer what autograd left, so a script's own edits are no fault.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Trial
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.steps.findings import Line, cause_at, label_of, likeness
from gradsan.pytorch.tensors.copies import LOW_PRECISION
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable, compare

_ELEMENTS = 2048
_MESSAGE = (
    "{} backward passes are summed in a {} .grad, where the later ones round away. Keep the "
    "parameters in float32 and use autocast, or add each pass's gradient to a float32 copy."
)


@dataclasses.dataclass
class _Sum:
    name: str
    like: Any
    rounded: Tensor
    exact: Tensor
    squares: Tensor  # of the terms, each of which has a rounding of its own
    terms: int = 1


def can_round_away(parameter: Tensor) -> bool:
    return parameter.dtype in LOW_PRECISION and comparable(parameter)


class Sums:
    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
        self._sums: dict[int, _Sum] = {}

    def add(self, parameter: Tensor, gradients: Sequence[Any]) -> None:
        """Hears of a gradient that is about to be added to `.grad`."""
        known, old = self._sums.pop(id(parameter), None), parameter.grad
        if not comparable(gradients[0]) or not (old is None or comparable(old)):
            return
        term = sample(gradients[0], _ELEMENTS)
        held = torch.zeros_like(term) if old is None else sample(old, _ELEMENTS)
        exact, squares = held.float(), term.float().square()
        if known is None or old is None or known.rounded.shape != held.shape:
            known = _Sum(self._name_of(parameter), likeness(parameter), held, exact, squares, 0)
        else:
            goes_on = (held == known.rounded).all()
            exact = torch.where(goes_on, known.exact, exact)
            squares += torch.where(goes_on, known.squares, 0)
        self._sums[id(parameter)] = dataclasses.replace(
            known, rounded=held + term, exact=exact + term, squares=squares, terms=known.terms + 1
        )

    def forget(self) -> None:
        self._sums = {}

    def judge(self, step: int, line: Line | None) -> Iterator[Judged]:
        sums, self._sums = [one for one in self._sums.values() if one.terms > 1], {}
        if not sums:
            return
        dtype = max((one.rounded.dtype for one in sums), key=lambda one: torch.finfo(one).eps)
        trial, share = Trial(dtype_code(dtype)), torch.finfo(dtype).eps / 4
        groups = [(one.rounded, one.exact, one.exact + share * one.squares.sqrt()) for one in sums]
        for one, comparison in zip(sums, compare(groups), strict=True):
            place = trial.add(label_of(one.name), *one.like)
            trial.offer(place, comparison.stats)
            trial.widen(place, comparison.other_stats)
        words = (max(one.terms for one in sums), str(dtype).removeprefix("torch."))
        cause = cause_at(line, "narrow-accumulation", _MESSAGE.format(*words))
        yield Judged(trial, step, cause, lenient=True, against="a float32 sum of the same passes")
