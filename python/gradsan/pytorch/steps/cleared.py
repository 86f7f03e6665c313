"""Whether gradients are cleared before the update has used them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from gradsan.core.steps import Rule, violation
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.graph.sites import Line, site_of_line, users_line
from gradsan.pytorch.internals.hooks import optimizers
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.values import (
    are_same,
    glimpse,
    is_nonzero,
    some_with_gradients,
    summary_of,
)


@dataclasses.dataclass
class _Starved:
    """An optimizer that has so far been given nothing of what the backward passes gave."""

    named: dict[str, Any]
    step: int
    line: Line | None
    steps: int = 1


class Cleared:
    """Until the job ends, an optimizer may only be sitting out a warm-up."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._passed: dict[int, Tensor] = {}  # whether each leaf's gradient was other than 0
        # An optimizer need not be hashable.
        self._fed, self._suspects = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._starved: list[_Starved] = []  # which outlive their optimizers
        self._weights: list[tuple[Tensor, Tensor | None]] = []  # during a step
        self._line: Line | None = None  # of the latest zero_grad
        self._untap: Callable[[], None] | None = None

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def after_pass(self, leaves: Sequence[Tensor]) -> None:
        self._passed |= {id(one): summary_of(one.grad).any() for one in some_with_gradients(leaves)}

    def forget(self) -> None:
        self._passed = {}

    def _on_clearing(self) -> None:
        self._line = users_line()

    def given(self, optimizer: Optimizer, step: int) -> None:
        line, self._line = self._line, None
        if optimizer in self._fed:
            return
        held = parameters_of(optimizer)
        if any(is_nonzero(one.grad) for one in held):
            self._acquit(optimizer)
        elif starved := self._suspects.get(optimizer):
            starved.steps += 1
            starved.line = line or starved.line
        elif any(bool(self._passed.get(id(one), False)) for one in held):
            named = self._names.describe(one for one in held if one.requires_grad)
            self._suspects[optimizer] = _Starved(named, step, users_line())
            self._starved.append(self._suspects[optimizer])
            self._untap = self._untap or optimizers.on_clearing(self._on_clearing)

    def before_update(self, optimizer: Optimizer) -> None:
        held = [] if optimizer in self._fed else parameters_of(optimizer)
        self._weights = [(one, glimpse(one)) for one in held if id(one) in self._passed]

    def after_update(self, optimizer: Optimizer) -> None:
        """An optimizer may have taken the gradients earlier. Then the weights move all the same,
        which with PyTorch's own may just be their decay."""
        weights, self._weights = self._weights, []
        moved = any(not are_same(before, glimpse(one)) for one, before in weights)
        decays = optimizers.is_pytorchs(optimizer) and any(
            one.grad is not None for one, _ in weights
        )
        if moved and not decays:
            self._acquit(optimizer)

    def _acquit(self, optimizer: Optimizer) -> None:
        self._fed[optimizer] = True
        if starved := self._suspects.pop(optimizer, None):
            self._starved = [one for one in self._starved if one is not starved]
        if not self._suspects:
            self._stop_listening()

    def _stop_listening(self) -> None:
        if self._untap:
            self._untap()
            self._untap = None

    def conclude(self) -> Iterator[Fact]:
        self._stop_listening()
        starved, self._starved = self._starved, []
        for optimizer in list(self._suspects):
            self._acquit(optimizer)
        for one in (one for one in starved if one.steps > 1):
            yield violation(
                Rule.CLEARED, one.step, site_of_line(one.line), one.named, {"steps": one.steps}
            )
