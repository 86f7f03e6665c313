"""Whether an optimizer goes on moving a parameter that the script has frozen."""

import collections
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradsan.core.steps import Rule, violation
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.graph.sites import site_of_line, users_line
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.values import glimpse, values_of

_MOST_LOOKS = 3  # at one parameter, since each waits for the device


class Frozen:
    """A master copy never requires a gradient, and one that is frozen just for another model's
    backward pass has a real one. Neither is suspected."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._trained: set[int] = set()
        self._looks: collections.Counter[int] = collections.Counter()
        self._before: list[tuple[Tensor, Tensor]] = []  # during a step

    def before_update(self, held: Sequence[Tensor]) -> None:
        self._before = []
        for one in held:
            if one.requires_grad:
                self._trained.add(id(one))
            elif id(one) in self._trained and self._looks[id(one)] < _MOST_LOOKS:
                gradient = values_of(one.grad)
                self._looks[id(one)] += gradient is not None
                if gradient is not None and not gradient.any() and values_of(one) is not None:
                    self._before.append((one, glimpse(one)))

    def after_update(self, step: int) -> Iterator[Fact]:
        before, self._before = self._before, []
        moved = [
            one
            for one, values in before
            if not torch.allclose(values, glimpse(one), rtol=0, atol=0, equal_nan=True)
        ]
        if named := self._names.describe(moved):
            self._looks.update(dict.fromkeys(map(id, moved), _MOST_LOOKS))
            yield violation(Rule.FROZEN, step, site_of_line(users_line()), named, None)
