"""Whether an optimizer goes on moving a parameter that the script has frozen."""

import collections
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.steps.findings import cause_at, declared, likeness, listed, users_line
from gradsan.pytorch.steps.values import glimpse, values_of

FROZEN_MOVES = "frozen-weights-move"
_MOST_LOOKS = 3  # at one parameter, since each waits for the device
_MESSAGE = (
    "{names} no longer requires a gradient, but still has one of zeros. So this step goes on "
    "moving it, by its momentum and its weight decay. Set .grad to None when you freeze it."
)


class Frozen:
    """A master copy never requires a gradient, and one that is frozen just for another model's
    backward pass has a real one. Neither is suspected."""

    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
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

    def after_update(self, step: int) -> Iterator[Judged]:
        before, self._before = self._before, []
        moved = [
            one
            for one, values in before
            if not torch.allclose(values, glimpse(one), rtol=0, atol=0, equal_nan=True)
        ]
        if named := {self._name_of(one): likeness(one) for one in moved}:
            self._looks.update(dict.fromkeys(map(id, moved), _MOST_LOOKS))
            cause = cause_at(users_line(), FROZEN_MOVES, _MESSAGE.format(names=listed([*named])))
            yield declared(named, "it is frozen, and moves", step, cause, kind="state")
