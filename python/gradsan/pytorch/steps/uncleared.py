"""Whether the gradients of one step are still there in the next, whoever would clear them."""

import dataclasses
import weakref
from collections.abc import Iterator
from ctypes import c_double

from torch import Tensor
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from gradsan.core.native import array
from gradsan.core.stats import dtype_code
from gradsan.core.steps import Rule, is_clipped, violation
from gradsan.pytorch.checks.facts import Fact, Undecided
from gradsan.pytorch.graph.sites import is_users_file, site_of_line, users_line
from gradsan.pytorch.internals.hooks import optimizers
from gradsan.pytorch.internals.hooks.functions import version_of
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.values import are_same, some_with_gradients, summary_of

_FIRST_STEPS = 3  # of each optimizer, which are followed whenever they come


def _is_clipped(summary: Tensor | None, earlier: Tensor) -> bool:
    if summary is None or summary.shape != earlier.shape:
        return False
    now, before = (array(c_double, one.tolist()) for one in (summary, earlier))
    return bool(is_clipped(now, before, len(now), dtype_code(summary.dtype)))


@dataclasses.dataclass
class _Left:
    """A gradient that an update has left behind, for as long as only backward passes change it."""

    gradient: "weakref.ref[Tensor]"
    version: int
    summary: Tensor
    has_grown: bool = False

    @property
    def seems_untouched(self) -> bool:
        """This waits for no device, and misses only a write through `.data`."""
        gradient = self.gradient()
        return gradient is not None and version_of(gradient) == self.version


@dataclasses.dataclass(eq=False)
class _Habit:
    """What has become of an optimizer's gradients, by the ids of their parameters."""

    left: dict[int, _Left] = dataclasses.field(default_factory=dict)
    given: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    steps: int = 0
    is_settled: bool = False


class Uncleared:
    """It follows the gradients from one step of an optimizer to its next, checked or not."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._habits = WeakIdKeyDictionary()
        self._following: list[_Habit] = []
        self._seen_once: list[tuple[_Habit, Fact]] = []

    def wants(self, optimizer: Optimizer) -> bool:
        """Whether to look at this step, although it is not checked."""
        habit = self._habits.get(optimizer)
        return habit is None or habit.steps < _FIRST_STEPS or habit in self._following

    def is_following(self) -> bool:
        """Before a pass. Lets go of the gradients that have plainly been cleared."""
        for habit in self._following:
            habit.left = {key: one for key, one in habit.left.items() if one.seems_untouched}
        self._drop([habit for habit in self._following if not habit.left])
        return bool(self._following)

    def _drop(self, cleared: list[_Habit]) -> None:
        self._following = [habit for habit in self._following if habit not in cleared]
        self._seen_once = [pair for pair in self._seen_once if pair[0] not in cleared]

    def before_pass(self) -> None:
        for habit in self._following:
            left = habit.left.items()
            habit.left = {
                k: one for k, one in left if are_same(one.summary, summary_of(one.gradient()))
            }

    def after_pass(self) -> None:
        for left in (one for habit in self._following for one in habit.left.values()):
            if (gradient := left.gradient()) is not None:
                summary = summary_of(gradient)
                left.has_grown |= not are_same(left.summary, summary)
                left.summary, left.version = summary, version_of(gradient)

    def given(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        habit = self._habits.setdefault(optimizer, _Habit())
        held = [] if habit.is_settled else parameters_of(optimizer)
        kept = [
            left
            for one in held
            if (left := habit.left.get(id(one)))
            and left.has_grown
            and left.gradient() is one.grad
            and _is_clipped(summary_of(one.grad), left.summary)
        ]
        habit.steps, habit.left = habit.steps + 1, {}
        habit.given = {id(one): summary_of(one.grad) for one in some_with_gradients(held)}
        earlier = [finding for one, finding in self._seen_once if one is habit]
        self._drop([habit])
        if not kept:
            return
        if is_users_file(optimizers.file_of_step(optimizer)) or optimizers.clears_itself(optimizer):
            habit.is_settled = True
            yield Undecided("whether an optimizer of your own keeps its gradients on purpose")
        elif earlier:
            habit.is_settled = True
            yield from earlier
        else:
            named = self._names.describe(one for one in held if one.grad is not None)
            finding = violation(Rule.UNCLEARED, step, site_of_line(users_line()), named, None)
            self._seen_once.append((habit, finding))

    def after_update(self, optimizer: Optimizer, *, is_due: bool) -> None:
        """An optimizer that changes a gradient may keep its momentum there. PyTorch's own only use
        it as scratch memory."""
        if (habit := self._habits.get(optimizer)) is None:
            return
        given, habit.given = habit.given, {}
        is_suspected = habit in (one for one, _ in self._seen_once)
        if habit.is_settled or not (is_due or is_suspected or habit.steps < _FIRST_STEPS):
            return
        for one in parameters_of(optimizer):
            summary = summary_of(one.grad) if id(one) in given else None
            if one.grad is None or summary is None or not summary.any():
                continue
            if optimizers.is_pytorchs(optimizer) or are_same(summary, given[id(one)]):
                habit.left[id(one)] = _Left(weakref.ref(one.grad), version_of(one.grad), summary)
        self._following.append(habit)

    def conclude(self) -> list[Fact]:
        """For a job that ended before it could be seen twice."""
        seen, self._seen_once = self._seen_once, []
        return [finding for _, finding in seen]
