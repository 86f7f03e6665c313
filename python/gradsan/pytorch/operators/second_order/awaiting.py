"""Sees to it that a pass with `create_graph=True` finds its calls kept, the next time it comes.

A gradient penalty is one call of a critic among several that are alike, of which only the first is
kept. And it may come only every so many steps, of which few are listened to. One that has trained
the weights and was never judged rules out a pass.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.operators.hearing import Heard, calling_place
from gradsan.pytorch.operators.links import Case
from gradsan.pytorch.operators.second_order.periods import Period, Time
from gradsan.pytorch.operators.second_order.uses import Uses, nodes_of


@dataclasses.dataclass(eq=False)
class _Slope:
    """The passes of one line through the same kinds of nodes. One line may serve many networks."""

    place: Any
    # The operators at their lines, and the Functions, that it differentiates, once that is known.
    needed: set[Any] | None = None
    spots: Sequence[Any] = ()  # of its first call of each case
    has_trained: bool = False
    period: Period = dataclasses.field(default_factory=Period)


@dataclasses.dataclass
class Occurrence:
    """A pass that is under way."""

    slope: _Slope
    time: Time
    nodes: set[Any] = dataclasses.field(default_factory=set)  # of its gradients
    hooks: list[Any] = dataclasses.field(default_factory=list)

    @unseen
    def on_gradients(self, gradients: Sequence[Any]) -> None:
        self.nodes |= nodes_of(gradients)


class _Use(NamedTuple):
    slope: _Slope
    suspects: tuple[Any, ...]  # the spots of the calls whose findings wait for it


def _is_leaf(asked: Any) -> bool:
    return isinstance(asked, Tensor) and asked.is_leaf


class Awaiting:
    def __init__(self) -> None:
        self._spots: dict[Any, bool] = {}  # of calls, and whether each is still waited for
        self._judged: set[Any] = set()  # among what is needed
        self._confirmed: set[Any] = set()  # suspects whose gradients have been differentiated
        self._slopes = collections.defaultdict[Any, dict[frozenset[str], _Slope]](dict)  # by line
        self._awaited: dict[_Slope, None] = {}
        self._uses = Uses[_Use]()
        # Since the last step: the slopes that are part of what `autograd.grad` has given for a
        # weight, and whether a `.grad` has had any other source.
        self._returned: dict[_Slope, None] = {}
        self._has_accumulated = False

    # ---- Calls ----

    def wants(self, heard: Heard) -> bool:
        """To be kept, beside the first call of its case."""
        is_awaited = self._spots.get(heard.spot)
        return is_awaited is not None and (is_awaited or heard.case.is_open)

    def reopen(self, heard: Heard) -> None:
        """As its pass begins."""
        if heard.call and self._spots.get(heard.spot):
            heard.case.is_settled = False

    def on_calls(self, occurrence: Occurrence, calls: Iterable[Heard]) -> None:
        slope, alike = occurrence.slope, collections.defaultdict[Case, list[Heard]](list)
        for one in calls:
            alike[one.case] += [one] if one.spot and not one.case.obstacle else []
        for case, each in alike.items():
            if kept := [one for one in each if one.call and not case.is_settled]:
                self._spots |= {one.spot: False for one in (each[0], *kept)}
                self._judged.add(each[0].spot[0])
            elif each:
                self._spots.setdefault(each[0].spot, True)
        if any(case.is_unheard for case in alike):
            slope.period.lead += 1
        else:
            slope.spots = [each[0].spot for each in alike.values() if each]
            slope.needed = {*(slope.needed or ()), *(spot[0] for spot in slope.spots)}

    # ---- Passes with `create_graph=True` ----

    def _is_judged(self, slope: _Slope) -> bool:
        return slope.needed is not None and slope.needed <= self._judged

    def _slope_of(self, started: training.Pass) -> _Slope:
        place, kinds = calling_place(), frozenset([type(one).__name__ for one in started.nodes])
        if kinds not in (known := self._slopes[place]):
            judged = [each for each, slope in known.items() if self._is_judged(slope)]
            known[kinds] = _Slope(place, set() if kinds <= set().union(*judged) else None)
        return known[kinds]

    @without_function_modes
    def begin(self, started: training.Pass, now: Time, is_followed: bool) -> Occurrence:
        own = Occurrence(self._slope_of(started), now)
        if started.accumulates and (is_followed or not self._is_judged(own.slope)):
            # Any tensor on the way may retain its gradient.
            own.hooks = [one.register_prehook(own.on_gradients) for one in started.nodes]
        return own

    def end(
        self, own: Occurrence, results: Any, blanks: Sequence[Heard], suspects: Sequence[Heard]
    ) -> None:
        """The `blanks` were given only zeros, and so have shown little. The `suspects` are wrong,
        but their findings are lost unless these very gradients are differentiated."""
        for hook in own.hooks:
            hook.remove()
        slope, suspects = own.slope, [one for one in suspects if one.spot[0] not in self._confirmed]
        self._spots |= {one.spot: True for one in (*blanks, *suspects)}
        self._judged -= {one.spot[0] for one in suspects}
        if not self._is_judged(slope):
            use = _Use(slope, tuple(one.spot for one in suspects))
            self._uses.watch(use, own.nodes | nodes_of(results or ()))
        self._review(slope)
        if slope in self._awaited:
            slope.period.note(own.time)

    def _review(self, slope: _Slope) -> None:
        if self._is_judged(slope) and True not in map(self._spots.get, slope.spots):
            self._awaited.pop(slope, None)
        else:
            self._awaited[slope] = None

    def expects(self, now: Time) -> bool:
        return True in [slope.period.expects(now) for slope in list(self._awaited)]

    # ---- What is done with their gradients ----

    @without_function_modes
    def after_pass(
        self, started: training.Pass, weight_test: Callable[[], Callable[[Tensor], bool]]
    ) -> None:
        self._has_accumulated |= started.accumulates
        uses, asked = self._uses.take(), started.inputs
        if uses and asked and all(map(_is_leaf, asked)) and not any(map(weight_test(), asked)):
            return
        for slope, suspects in uses:
            self._spots |= dict.fromkeys(suspects, False)
            self._confirmed.update(spot[0] for spot in suspects)
            self._judged.update(spot[0] for spot in suspects)
            self._review(slope)
            if started.accumulates:
                self._trains([slope])
            else:
                self._returned[slope] = None

    def on_step(self) -> None:
        """Or at the end of a job that has no optimizer. A Hessian product beside an ordinary
        backward pass is no part of the update."""
        self._trains([] if self._has_accumulated else self._returned)
        self._returned, self._has_accumulated = {}, False

    def _trains(self, slopes: Iterable[_Slope]) -> None:
        for slope in slopes:
            slope.has_trained = True
            slope.period.urge()

    def unjudged(self) -> list[Any]:
        """The lines whose second derivatives have trained the weights, and were never judged."""
        slopes = [one for one in list(self._awaited) if one.has_trained]
        return [*dict.fromkeys(one.place for one in slopes if not self._is_judged(one))]
