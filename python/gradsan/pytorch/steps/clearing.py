"""Whether gradients are cleared once in each step: after the update has used them, and not before.

Both rules follow a few elements of a few gradients, so it does not matter who clears them, or how.
"""

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.pytorch.checks.facts import Fact, StepSeen
from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals.taps import optimizers
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.steps.findings import Line, cause_at, declared, likeness, users_line
from gradsan.pytorch.steps.values import glimpse, values_of

CLEARED, UNCLEARED = "cleared-gradients", "uncleared-gradients"
_FOLLOWED = 4  # gradients of each optimizer
_CLEARED = (
    "The gradients are cleared between the backward pass and the optimizer's step, so in {steps} "
    "steps it has learnt nothing. Call zero_grad after the step, or before the backward pass."
)
_UNCLEARED = (
    "The gradients of the last step are still there when the next backward pass adds to them, so "
    "each step uses the sum of all before it. Call zero_grad after this line."
)


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is not None and b is not None and a.shape == b.shape and torch.equal(a, b)


def _is_nonzero(gradient: Tensor | None) -> bool:
    """One that cannot be read counts as such."""
    values = values_of(gradient)
    return gradient is not None and (values is None or bool(values.any()))


def _chosen(parameters: Sequence[Tensor]) -> list[Tensor]:
    """A few of those that have a gradient, from first to last."""
    fed = [one for one in parameters if values_of(one.grad) is not None]
    return fed[:: -(-len(fed) // _FOLLOWED)] if fed else []


@dataclasses.dataclass
class _Starved:
    """An optimizer that has so far been given nothing of what the backward passes gave."""

    named: dict[str, Any]
    step: int
    line: Line | None
    steps: int = 0


class Cleared:
    """Until the job ends, an optimizer may only be sitting out a warm-up."""

    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
        self._passed: dict[int, Tensor] = {}  # whether each leaf's gradient was other than 0
        self._fed: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._suspects: weakref.WeakKeyDictionary[Optimizer, _Starved] = weakref.WeakKeyDictionary()
        self._starved: list[_Starved] = []  # which outlive their optimizers
        self._weights: list[tuple[Tensor, Tensor | None]] = []  # during a step
        self._line: Line | None = None  # of the first zero_grad since the last pass
        self._untap: Callable[[], None] | None = None

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def after_pass(self, leaves: Sequence[Tensor]) -> None:
        self._line = None
        self._passed |= {id(one): glimpse(one.grad).any() for one in _chosen(leaves)}

    def forget(self) -> None:
        self._passed = {}

    def _hear_of_clearing(self) -> None:
        self._line = self._line or users_line()

    def given(self, optimizer: Optimizer, step: int) -> None:
        if optimizer in self._fed:
            return
        held = parameters_of(optimizer)
        if any(_is_nonzero(one.grad) for one in held):
            self._acquit(optimizer)
        elif any(bool(self._passed.get(id(one), False)) for one in held):
            if optimizer not in self._suspects:
                named = {self._name_of(one): likeness(one) for one in held if one.requires_grad}
                self._suspects[optimizer] = _Starved(named, step, users_line())
                self._starved.append(self._suspects[optimizer])
                self._untap = self._untap or optimizers.on_clearing(self._hear_of_clearing)
            elif self._line:
                self._suspects[optimizer].line = self._line
                self.stop()
        if starved := self._suspects.get(optimizer):
            starved.steps += 1

    def before_update(self, optimizer: Optimizer) -> None:
        held = [] if optimizer in self._fed else parameters_of(optimizer)
        self._weights = [(one, glimpse(one)) for one in held if id(one) in self._passed]

    def after_update(self, optimizer: Optimizer) -> None:
        """An optimizer may have taken the gradients earlier. Then the weights move all the same,
        which with PyTorch's own may just be their decay."""
        weights, self._weights = self._weights, []
        moved = any(not _same(before, glimpse(one)) for one, before in weights)
        decays = optimizers.is_pytorchs(optimizer) and any(
            one.grad is not None for one, _ in weights
        )
        if moved and not decays:
            self._acquit(optimizer)

    def _acquit(self, optimizer: Optimizer) -> None:
        self._fed.add(optimizer)
        if starved := self._suspects.pop(optimizer, None):
            self._starved = [one for one in self._starved if one is not starved]
        if not self._suspects:
            self.stop()

    def stop(self) -> None:
        if self._untap:
            self._untap()
            self._untap = None

    def conclude(self) -> Iterator[Fact]:
        self.stop()
        starved, self._starved = self._starved, []
        self._fed.update(self._suspects)
        self._suspects.clear()
        for one in (one for one in starved if one.steps > 1):
            cause = cause_at(one.line, CLEARED, _CLEARED.format(steps=one.steps))
            yield declared(one.named, "its gradient is thrown away", one.step, cause)


@dataclasses.dataclass
class _Left:
    """A gradient that an update has left behind, for as long as only backward passes change it."""

    identity: int
    values: Tensor
    has_grown: bool = False


@dataclasses.dataclass
class _Habit:
    """What an optimizer's gradients have been seen to do, by the ids of their parameters."""

    left: dict[int, _Left] = dataclasses.field(default_factory=dict)
    given: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    is_settled: bool = False


class Uncleared:
    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
        self._habits: weakref.WeakKeyDictionary[Optimizer, _Habit] = weakref.WeakKeyDictionary()
        self._pending: dict[int, Fact] = {}  # of those that were kept once, by their habits' ids

    def _followed(self) -> Iterator[tuple[_Habit, Tensor, _Left]]:
        for optimizer, habit in list(self._habits.items()):
            for one in parameters_of(optimizer) if habit.left else ():
                if left := habit.left.get(id(one)):
                    yield habit, one, left

    def before_pass(self) -> None:
        for habit, one, left in self._followed():
            if not _same(left.values, glimpse(one.grad)):
                del habit.left[id(one)]

    def after_pass(self) -> None:
        for habit, one, left in self._followed():
            if (values := glimpse(one.grad)) is None or id(one.grad) != left.identity:
                del habit.left[id(one)]
            else:
                left.has_grown |= not _same(left.values, values)
                left.values = values

    def forget(self) -> None:
        """A step goes unseen."""
        for habit in self._habits.values():
            habit.left = {}

    def given(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        habit = self._habits.setdefault(optimizer, _Habit())
        held = [] if habit.is_settled else parameters_of(optimizer)
        grown = [one for one in held if (left := habit.left.get(id(one))) and left.has_grown]
        habit.left = {}
        habit.given = {id(one): glimpse(one.grad) for one in _chosen(held)}
        if not any(_is_nonzero(one.grad) for one in grown):
            self._pending.pop(id(habit), None)
            return
        if is_users_file(optimizers.file_of_step(optimizer)) or optimizers.clears_itself(optimizer):
            habit.is_settled = True
            yield StepSeen("whether an optimizer of your own keeps its gradients on purpose")
            return
        named = {self._name_of(one): likeness(one) for one in held if one.grad is not None}
        cause = cause_at(users_line(), UNCLEARED, _UNCLEARED)
        finding = declared(named, "it holds earlier steps' gradients too", step, cause)
        if (first := self._pending.pop(id(habit), None)) is None:
            self._pending[id(habit)] = finding
        else:
            habit.is_settled = True
            yield first

    def after_update(self, optimizer: Optimizer) -> None:
        """An optimizer that changes a gradient may keep its momentum there. PyTorch's own only use
        it as scratch memory."""
        habit = self._habits.get(optimizer)
        for one in parameters_of(optimizer) if habit and habit.given else ():
            assert habit is not None
            values = glimpse(one.grad) if id(one) in habit.given else None
            is_left = _same(values, habit.given.get(id(one))) or optimizers.is_pytorchs(optimizer)
            if values is not None and is_left and bool(values.any()):
                habit.left[id(one)] = _Left(id(one.grad), values)

    def conclude(self) -> Iterator[Fact]:
        """For a job that ended before it could be seen twice."""
        pending, self._pending = self._pending, {}
        yield from pending.values()
