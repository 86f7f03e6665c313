"""The `update` check. At the steps that are due, it samples the weights, gradients and state around
an optimizer's step, and takes that step again."""

import collections
import dataclasses
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.base.shield import shielded
from gradsan.core.judge import Comparison, Label, Verdict
from gradsan.core.operators import (
    Round,
    Rounds,
    Turn,
    Update,
    judge_update,
    loses_much,
    operator_cause,
)
from gradsan.core.pace import Expense
from gradsan.core.stats import Stats, dtype_code
from gradsan.core.steps import PATIENCE_STEPS
from gradsan.pytorch.checks.events import EventCheck, EventDispatcher
from gradsan.pytorch.checks.facts import Coverage, Fact, Judged, Note
from gradsan.pytorch.checks.failures import unfinished
from gradsan.pytorch.graph.sites import site_of_line, users_line
from gradsan.pytorch.internals.hooks.groups import place_in_group
from gradsan.pytorch.internals.hooks.optimizers import is_plainly_pytorchs, parameters_of
from gradsan.pytorch.tensors.copies import LOW_PRECISION, coarsest
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed
from gradsan.pytorch.tensors.room import wait_for
from gradsan.pytorch.updates import plain
from gradsan.pytorch.updates.plain import WEIGHT, Values

_FIRST_STEPS = 2  # of each optimizer: one that makes its state, and one that reads it


@dataclasses.dataclass
class _History:
    """Of one optimizer. A weight is known by its id."""

    rounds: Rounds
    calls: int = 0
    turns: dict[int, Turn] = dataclasses.field(default_factory=dict)
    # What was lost of each half-precision weight's latest update, and the size of that update.
    halves: dict[int, tuple[float, float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class _Group:
    settings: dict[str, Any]
    path: str
    weights: list[Tensor]
    before: list[Values]


@dataclasses.dataclass
class _Step:
    number: int
    kind: type
    groups: list[_Group]
    scale: float
    seconds: float = 0.0


def _update_of(before: Any, after: Tensor, exact: Tensor, rounded: Tensor) -> Update:
    before = before if isinstance(before, Tensor) else torch.zeros_like(after)
    rows = [
        torch.view_as_real(one) if one.is_complex() else one
        for one in (before, after, exact, rounded)
    ]
    values, update = torch.stack([one.double().flatten() for one in rows]), Update()
    judge_update(values.data_ptr(), values.shape[1], dtype_code(rows[1].dtype), update)
    return update


def _sums(pairs: Iterable[tuple[float, float]]) -> tuple[float, float]:
    lost, size = map(sum, zip((0.0, 0.0), *pairs, strict=True))
    return lost, size


class UpdateCheck(EventCheck):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self._histories = weakref.WeakKeyDictionary[Optimizer, _History]()
        self._steps: dict[int, _Step] = {}  # that are under way, by their optimizers' ids
        # As of each optimizer's latest check, since a warm-up's first updates are all lost.
        self._losses: dict[int, Judged | None] = {}

    def _look(self, optimizer: Optimizer, work: Callable[[], Iterable[Fact]]) -> float:
        """Returns the seconds that it took, less those for which the job's own work held it up."""
        start = time.perf_counter()

        def timed() -> list[Fact]:
            nonlocal start
            for device in {one.device for one in parameters_of(optimizer)}:
                wait_for(device)
            start = time.perf_counter()
            return list(work())

        def fail(error: Exception) -> None:
            self.enter([unfinished(error)])

        if facts := shielded(timed, fail, unnoticed, is_brief=True):
            self.enter(facts)
        seconds = time.perf_counter() - start
        self._histories[optimizer].rounds.spend(seconds)
        return seconds

    def given(self, optimizer: Optimizer) -> None:
        self._steps.pop(id(optimizer), None)
        if (history := self._histories.get(optimizer)) is None:
            rounds = Rounds(self.pace, Expense.UPDATES, place_in_group)
            history = self._histories[optimizer] = _History(rounds)
        history.rounds.begin(history.calls)
        history.calls += 1
        if history.rounds.kind != Round.NONE and not is_capturing():
            seconds = self._look(optimizer, lambda: self._before(optimizer, history))
            if step := self._steps.get(id(optimizer)):
                step.seconds = seconds

    def compiled_step(self, optimizer: Optimizer) -> Callable[[], None]:
        self.given(optimizer)
        for group in step.groups if (step := self._steps.get(id(optimizer))) else ():
            group.path = "compiled"
        return lambda: self.done(optimizer)

    def _before(self, optimizer: Optimizer, history: _History) -> Iterator[Fact]:
        kind = plain.plain_class(optimizer) if is_plainly_pytorchs(optimizer) else None
        if kind is None:
            name = type(optimizer).__name__
            yield Note(f"{name} has no other step to be compared with, so it defines its update.")
            return
        # A gradient scaler leaves these for a fused step.
        scale, overflow = (vars(optimizer).get(key) for key in ("grad_scale", "found_inf"))
        if overflow is not None and overflow.any():
            history.calls -= 1
            return

        def is_due(weight: Tensor) -> bool:
            turn = history.turns.setdefault(id(weight), Turn())
            return history.rounds.admits(turn) or history.calls <= _FIRST_STEPS

        groups = []
        for group in optimizer.param_groups:
            if weights := [
                one for one in group["params"] if plain.can_sample(kind, one) and is_due(one)
            ]:
                states = ((one, optimizer.state.get(one, {})) for one in weights)
                before = [plain.sample_of(kind, *one, has_gradient=True) for one in states]
                path = plain.path_of(group, weights[0])
                groups.append(
                    _Group(plain.settings_of(group), path, weights, plain.on_host(before))
                )
        counter = self.dispatcher.counter  # The `step` check has yet to hear of this step.
        number = max(counter.steps - (not counter.passes), 0)
        self._steps[id(optimizer)] = _Step(
            number, kind, groups, 1.0 if scale is None else float(scale)
        )

    def done(self, optimizer: Optimizer) -> None:
        step = self._steps.pop(id(optimizer), None)
        if step and step.groups:
            seconds = step.seconds + self._look(optimizer, lambda: self._after(optimizer, step))
            weights = [one for group in step.groups for one in group.weights]
            for turn in (self._histories[optimizer].turns[id(one)] for one in weights):
                # The least is the best measure, since a small slice bears all that is fixed.
                turn.seconds = min(turn.seconds or math.inf, seconds / len(weights))
            if step.number >= PATIENCE_STEPS:
                self.ended(False)

    def _updates(
        self, optimizer: Optimizer, step: _Step, group: _Group
    ) -> Iterator[tuple[Tensor, str, Update]]:
        """Of each weight, and of each piece of its state."""
        states = ((one, optimizer.state.get(one, {})) for one in group.weights)
        real = plain.on_host(
            [plain.sample_of(step.kind, *one, has_gradient=False) for one in states]
        )
        exact, rounded = (
            plain.plain_step(step.kind, group.settings, group.before, step.scale, is_wide=is_wide)
            for is_wide in (True, False)
        )
        for weight, before, *after in zip(
            group.weights, group.before, real, exact, rounded, strict=True
        ):
            for key in after[0]:
                if all(isinstance(one.get(key), Tensor) for one in after):
                    yield weight, key, _update_of(before.get(key), *(one[key] for one in after))

    def _after(self, optimizer: Optimizer, step: _Step) -> Iterator[Fact]:
        site, words = site_of_line(users_line()), {"operator": type(optimizer).__name__}
        halves: list[tuple[Tensor, Update]] = []
        for group in step.groups:
            by_dtype = collections.defaultdict(list)
            for weight, key, update in self._updates(optimizer, step, group):
                by_dtype[weight.dtype].append((weight, key, update))
                halves += [(weight, update)] * (key == WEIGHT and weight.dtype in LOW_PRECISION)
            for dtype, updates in by_dtype.items():
                comparison = Comparison(dtype_code(dtype))
                for weight, key, update in updates:
                    if update.stats.distance or update.stats.nonfinite_mismatches:
                        comparison.offer(self._add(comparison, weight, key), update.stats)
                if comparison.judge().is_wrong:
                    cause = operator_cause("wrong-update", site, words | {"path": group.path})
                    yield Judged(comparison, step.number, cause, lenient=True)
        self._losses[id(optimizer)] = self._loss_among(optimizer, halves, step.number, site, words)
        yield Coverage(True)

    def _add(self, comparison: Comparison, weight: Tensor, key: str) -> int:
        name = self.dispatcher.names.name_of(weight)
        label = Label(
            name if key == WEIGHT else f"{key} of {name}", "state", internal=key != WEIGHT
        )
        return comparison.add(label, weight.dtype, weight.shape)

    def _loss_among(
        self,
        optimizer: Optimizer,
        halves: list[tuple[Tensor, Update]],
        step: int,
        site: Any,
        words: dict[str, str],
    ) -> Judged | None:
        """A warning, if these weights together lose much of their update, and so do all.

        A slice may hold only small weights, and what is known of the others may be from a warm-up.
        """
        latest = self._histories[optimizer].halves
        for weight, one in halves:
            share = weight.numel() / one.stats.count
            latest[id(weight)] = share * one.lost, share * one.size
        lost, size = _sums(latest.values())
        if not (
            loses_much(lost, size) and loses_much(*_sums(latest[id(one)] for one, _ in halves))
        ):
            return None
        dtype = coarsest(weight.dtype for weight, _ in halves)
        comparison = Comparison(dtype_code(dtype))
        for weight, update in halves:
            if loses_much(update.lost, update.size):
                index = self._add(comparison, weight, WEIGHT)
                comparison.offer(index, Stats(1, reference_norm=update.size, distance=update.lost))
                comparison.declare(
                    index, "the error is the share of its update that is lost", Verdict.WARN
                )
        told = {"percent": round(100 * lost / size), "dtype": str(dtype).removeprefix("torch.")}
        return Judged(comparison, step, operator_cause("lost-update", site, words | told))

    def ended(self, was_stopped: bool) -> None:
        losses, self._losses = self._losses, {}
        self.enter([one for one in losses.values() if one])
