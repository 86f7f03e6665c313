"""The `update` check. At the steps that are due, it samples the weights, gradients and state around
an optimizer's step, and takes that step again."""

import collections
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.base.shield import shielded
from gradsan.core.judge import Comparison, Label, Verdict
from gradsan.core.operators import Update, judge_update, loses_much, operator_cause
from gradsan.core.pace import Expense
from gradsan.core.stats import Stats, dtype_code
from gradsan.core.steps import PATIENCE_STEPS, step_is_due
from gradsan.pytorch.checks.events import EventCheck, EventDispatcher
from gradsan.pytorch.checks.facts import Coverage, Fact, Judged, Note
from gradsan.pytorch.checks.failures import unfinished
from gradsan.pytorch.graph.sites import site_of_line, users_line
from gradsan.pytorch.internals.hooks.optimizers import is_plainly_pytorchs
from gradsan.pytorch.tensors.copies import LOW_PRECISION, coarsest
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed
from gradsan.pytorch.updates import plain
from gradsan.pytorch.updates.plain import WEIGHT, Values

_FIRST_STEPS = 2  # of each optimizer: one that makes its state, and one that reads it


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


def _update_of(before: Any, after: Tensor, exact: Tensor, rounded: Tensor) -> Update:
    before = before if isinstance(before, Tensor) else torch.zeros_like(after)
    rows = [
        torch.view_as_real(one) if one.is_complex() else one
        for one in (before, after, exact, rounded)
    ]
    values, update = torch.stack([one.double().flatten() for one in rows]), Update()
    judge_update(values.data_ptr(), values.shape[1], dtype_code(rows[1].dtype), update)
    return update


class UpdateCheck(EventCheck):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self._calls = weakref.WeakKeyDictionary[Optimizer, int]()
        self._steps: dict[int, _Step] = {}  # that are under way, by their optimizers' ids
        # As of each optimizer's latest check, since a warm-up's first updates are all lost.
        self._losses: dict[int, Judged | None] = {}

    def _look(self, work: Callable[[], Iterable[Fact] | None]) -> None:
        def fail(error: Exception) -> None:
            self.enter([unfinished(error)])

        with self.pace.charging(Expense.UPDATES):
            if facts := shielded(lambda: list(work() or ()), fail, unnoticed, is_brief=True):
                self.enter(facts)

    def given(self, optimizer: Optimizer) -> None:
        self._steps.pop(id(optimizer), None)
        calls = self._calls.get(optimizer, 0)
        self._calls[optimizer] = calls + 1
        is_due = step_is_due(calls, self.pace.every) and self.pace.can_afford(Expense.UPDATES)
        if (is_due or calls < _FIRST_STEPS) and not is_capturing():
            self._look(lambda: self._before(optimizer))

    def compiled_step(self, optimizer: Optimizer) -> Callable[[], None]:
        self.given(optimizer)
        for group in step.groups if (step := self._steps.get(id(optimizer))) else ():
            group.path = "compiled"
        return lambda: self.done(optimizer)

    def _before(self, optimizer: Optimizer) -> Iterator[Fact]:
        kind = plain.plain_class(optimizer) if is_plainly_pytorchs(optimizer) else None
        if kind is None:
            name = type(optimizer).__name__
            yield Note(f"{name} has no other step to be compared with, so it defines its update.")
            return
        # A gradient scaler leaves these for a fused step.
        scale, overflow = (vars(optimizer).get(key) for key in ("grad_scale", "found_inf"))
        if overflow is not None and overflow.any():
            self._calls[optimizer] -= 1
            return
        groups = []
        for group in optimizer.param_groups:
            if weights := [one for one in group["params"] if plain.can_sample(kind, one)]:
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
            self._look(lambda: self._after(optimizer, step))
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
        self._losses[id(optimizer)] = self._loss_among(halves, step.number, site, words)
        yield Coverage(True)

    def _add(self, comparison: Comparison, weight: Tensor, key: str) -> int:
        name = self.dispatcher.names.name_of(weight)
        label = Label(
            name if key == WEIGHT else f"{key} of {name}", "state", internal=key != WEIGHT
        )
        return comparison.add(label, weight.dtype, weight.shape)

    def _loss_among(
        self, halves: list[tuple[Tensor, Update]], step: int, site: Any, words: dict[str, str]
    ) -> Judged | None:
        """A warning, if these weights together lose much of their update."""
        shares = [(weight.numel() / one.stats.count, one) for weight, one in halves]
        lost = sum(share * one.lost for share, one in shares)
        size = sum(share * one.size for share, one in shares)
        if not loses_much(lost, size):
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
