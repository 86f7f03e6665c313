"""Which forward passes are listened to: those of the steps that are due, and further ones while a
parameter has not been judged."""

import weakref
from collections.abc import Iterable

from torch.optim import Optimizer

from gradsan.core.pace import Expense
from gradsan.core.steps import step_is_due
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.internals.hooks.optimizers import parameters_of

# Steps that are listened to whatever that costs. A gradient scaler may need many to find its scale,
# and a gradient that is 0 at first, as LoRA's is, needs one or two.
_STEPS_FOR_A_VERDICT, _STEPS_FOR_A_LOOK = 32, 3


class Schedule:
    def __init__(self, dispatcher: EventDispatcher) -> None:
        self._counter, self._pace, self._names = (
            dispatcher.counter,
            dispatcher.pace,
            dispatcher.names,
        )
        self.follows = True  # the next pass
        self.unfollowed_passes = 0
        self._round = 0  # the step at which each case was last judged anew
        self._until = 0  # a step
        self._counted: set[str] = set()  # gradients
        self._judged: set[str] = set()
        self._owed: dict[str, int] = {}  # with the step at which each is given up
        # For each optimizer: the unfollowed passes at its last step, how many parameters it had
        # then, and the places of those that have had no gradient.
        self._optimizers = weakref.WeakKeyDictionary[Optimizer, tuple[int, int, list[int]]]()
        self._awaited: dict[int, list[str]] = {}  # among `_owed`, by their optimizer's id

    @property
    def _step(self) -> int:
        """Of the next pass."""
        return int(self._counter.steps if self._counter.has_optimizer else self._counter.all_passes)

    def held(self) -> set[int]:
        """The ids of the optimizers' parameters."""
        return {id(one) for each in list(self._optimizers) for one in parameters_of(each)}

    def look(self) -> None:
        """At something new."""
        self.follows, self._until = True, self._step + _STEPS_FOR_A_LOOK

    def on_pass(self, gradients: Iterable[str], judged: Iterable[str], *, has_zeros: bool) -> None:
        self._counted.update(gradients := set(gradients))
        self._pay(judged)
        self._owe(gradients - self._judged)
        self._until = max(self._until, _STEPS_FOR_A_LOOK * has_zeros)

    def _owe(self, names: Iterable[str]) -> None:
        for name in names:
            self._owed.setdefault(name, self._step + _STEPS_FOR_A_VERDICT)

    def _pay(self, names: Iterable[str]) -> None:
        for name in names:
            self._judged.add(name)
            self._owed.pop(name, None)

    def on_step(self, optimizer: Optimizer) -> None:
        """A parameter may get its first gradient in a pass that nobody has followed."""
        passes, count, idle = self._optimizers.get(optimizer, (0, 0, []))
        now = sum(len(group["params"]) for group in vars(optimizer).get("param_groups", ()))
        held = parameters_of(optimizer) if idle or now != count else []
        idle = idle if now == count else [*range(now)]
        fed = [held[place] for place in idle if held[place].grad is not None]
        idle = [place for place in idle if held[place].grad is None] if fed else idle
        self._optimizers[optimizer] = self.unfollowed_passes, now, idle
        if passes == self.unfollowed_passes:
            # One that is still no leaf gets its gradient from another, as a master copy does.
            self._pay(set(self._awaited.pop(id(optimizer), ())) - self._counted)
            return
        self._names.learn(fed)
        if new := [one for one in map(self._names.get, fed) if one and one not in self._counted]:
            self._awaited.setdefault(id(optimizer), []).extend(new)
            self._owe(new)

    def plan(self) -> bool:
        """Between two passes. Returns whether a new round of checks begins."""
        step, last = self._step, self._round
        is_due = step_is_due(step, self._pace.every) and self._pace.can_afford(Expense.OPERATORS)
        self._round = step if is_due else last
        self.follows = is_due or step < max([self._until, *self._owed.values()])
        return self._round != last

    def missed(self) -> list[str]:
        """The gradients that came only in passes which were not followed."""
        return sorted({one for names in self._awaited.values() for one in names} - self._counted)
