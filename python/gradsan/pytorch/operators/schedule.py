"""Which forward passes are listened to: those of the steps that have a round, and further ones
while a parameter has not been judged."""

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.operators import Round, Rounds
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.internals.hooks.groups import is_distributed
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.operators.second_order.awaiting import Awaiting
from gradsan.pytorch.operators.second_order.periods import Time
from gradsan.pytorch.program.names import parameters_in
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

# Steps that are listened to whatever that costs. A gradient scaler may need many to find its scale,
# and a gradient that is 0 at first, as LoRA's is, needs one or two.
_STEPS_FOR_A_VERDICT, _STEPS_FOR_A_LOOK = 32, 3


@dataclasses.dataclass
class _Group:
    """The parameters of an optimizer or, in a job that has none, of a model."""

    unfollowed_passes: int = 0  # at its last step
    count: int = 0
    uncounted: list[int] = dataclasses.field(default_factory=list)  # by their places


class Schedule:
    def __init__(self, dispatcher: EventDispatcher, rounds: Rounds, awaiting: Awaiting) -> None:
        self._counter, self._rounds = dispatcher.counter, rounds
        self._names, self._awaiting = dispatcher.names, awaiting
        self.follows = True  # the next pass
        self.unfollowed_passes = 0
        self.has_other_passes = False  # which are another check's, or a CUDA graph's
        self._until = self._until_if_affordable = 0  # steps
        self._counted: set[str] = set()  # gradients
        self._judged: set[str] = set()
        self._owed: dict[str, int] = {}  # with the step at which each is given up
        self._groups = weakref.WeakKeyDictionary[object, _Group]()
        self._held: set[str] = set()  # by an optimizer
        self._awaited: set[str] = set()  # They have had a gradient, from passes not followed.
        self._strays: set[str] = set()  # They have had one that came from no pass.

    @property
    def _step(self) -> int:
        """Of the next pass."""
        return int(self._counter.steps if self._counter.has_optimizer else self._counter.all_passes)

    def held(self) -> set[int]:
        """The ids of the optimizers' parameters."""
        optimizers = (one for one in list(self._groups) if isinstance(one, Optimizer))
        return {id(one) for each in optimizers for one in parameters_of(each)}

    def look(self) -> None:
        """At something new."""
        self.follows, self._until = True, self._step + _STEPS_FOR_A_LOOK

    def on_pass(self, gradients: Iterable[str], judged: Iterable[str], *, has_zeros: bool) -> None:
        self._counted.update(gradients := set(gradients))
        self._awaited -= gradients
        self._pay(judged)
        self._owe(gradients - self._judged)
        self._until = max(self._until, _STEPS_FOR_A_LOOK * has_zeros)
        self._until_if_affordable = _STEPS_FOR_A_VERDICT * has_zeros

    def _owe(self, names: Iterable[str]) -> None:
        for name in names:
            self._owed.setdefault(name, self._step + _STEPS_FOR_A_VERDICT)

    def _pay(self, names: Iterable[str]) -> None:
        for name in names:
            self._judged.add(name)
            self._owed.pop(name, None)

    def on_step(self, optimizer: Optimizer) -> None:
        count = sum(len(group["params"]) for group in vars(optimizer).get("param_groups", ()))
        self._notice(optimizer, count, lambda: parameters_of(optimizer))

    def after_unfollowed_pass(self) -> None:
        for model in () if self._counter.has_optimizer else self._names.models_in_training():
            parameters = parameters_in(model)
            self._notice(model, len(parameters), parameters.copy)

    def _notice(self, owner: object, count: int, listed: Callable[[], Sequence[Tensor]]) -> None:
        """A parameter may get its first gradient where nobody has followed."""
        group = self._groups.setdefault(owner, _Group())
        has_followed = group.unfollowed_passes == self.unfollowed_passes
        group.unfollowed_passes = self.unfollowed_passes
        if count != group.count:
            group.count, group.uncounted = count, [*range(count)]
        parameters = listed() if group.uncounted else []
        fed = {k: parameters[k] for k in group.uncounted if parameters[k].grad is not None}
        self._names.learn(fed.values())
        for place, parameter in list(fed.items()):
            name = self._names.name_of(parameter)
            self._held.update([name] * isinstance(owner, Optimizer))
            if name in self._counted:
                continue
            if has_followed:
                self._awaited.discard(name)
                self._owed.pop(name, None)
                self._strays.update([name] * self._is_stray(parameter))
            else:
                self._awaited.add(name)
                self._owe([name])
                del fed[place]
        group.uncounted = [one for one in group.uncounted if one not in fed]

    def _is_stray(self, parameter: Tensor) -> bool:
        """Another rank may have sent its gradient, and a trainer may fill one with zeros."""
        if self.has_other_passes or is_distributed() or is_capturing():
            return False
        with unnoticed():
            return parameter.grad is not None and bool(parameter.grad.to_dense().any())

    def plan(self) -> bool:
        """Between two passes. Returns whether a new step begins."""
        step, last = self._step, self._rounds.step
        self._rounds.begin(step)
        is_wanted = bool(self._awaited) or step < self._until_if_affordable
        self.follows = (
            self._rounds.kind != Round.NONE
            or (is_wanted and self._rounds.can_afford())
            or self._awaiting.expects(Time(self._counter.steps, self._counter.all_passes))
            or step < max([self._until, *self._owed.values()])
        )
        return step != last

    def missed(self) -> list[str]:
        """The gradients that no followed pass has given. A master copy takes its own from a leaf
        that no optimizer holds."""
        has_master_copies = not self._counted <= self._held
        return sorted(
            (self._awaited | (set() if has_master_copies else self._strays)) - self._counted
        )
