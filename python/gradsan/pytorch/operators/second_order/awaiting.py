"""Waits for each pass with `create_graph=True` until it has been judged.

It may come only every so many steps, of which few are listened to. One that has trained the weights
and was never judged rules out a pass.
"""

import collections
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.operators.hearing import Heard, calling_place
from gradsan.pytorch.operators.second_order.periods import Period, Time
from gradsan.pytorch.operators.second_order.uses import Uses, nodes_of
from gradsan.pytorch.operators.second_order.wanted import Wanted

_MOST_BLANKS = 3  # passes in which a site is given only zeros, before that is taken to last
# By name, since a Function's class may keep tensors alive. These two do not show what they save.
_saves_values = {"CppFunction": True, "CopySlices": True}


@dataclasses.dataclass(eq=False)
class _Line:
    """That starts such passes. It may serve several networks, which have other kinds of nodes."""

    # For each kind, the sites of a pass that had it and was heard in full.
    sites: dict[str, frozenset[Any]] = dataclasses.field(default_factory=dict)
    spots: Sequence[Any] = ()  # of the first call of each case, in the latest such pass
    # The kinds in the passes that were not judged, and in those of them that have trained.
    owed: set[str] = dataclasses.field(default_factory=set)
    trained: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass
class Occurrence:
    """A pass that is under way."""

    line: _Line
    kinds: frozenset[str]
    time: Time
    is_partial: bool = False  # Listening began in the middle of its forward pass.
    kept: Sequence[Heard] = ()
    nodes: set[Any] = dataclasses.field(default_factory=set)  # of its gradients
    hooks: list[Any] = dataclasses.field(default_factory=list)


@unseen
def _on_gradients(reference: "weakref.ref[Occurrence]", gradients: Sequence[Any]) -> None:
    """If a failure leaves this hook in place, it must not keep the job's graph alive."""
    if own := reference():
        own.nodes |= nodes_of(gradients)


class _Use(NamedTuple):
    line: _Line
    kinds: frozenset[str]
    suspects: frozenset[Any]  # the spots of the calls whose findings wait for it


def _kinds_of(nodes: Iterable[Any]) -> frozenset[str]:
    """A backward that saves no value cannot take one for a constant, and is left out."""
    kinds = {type(one) for one in nodes}
    for kind in kinds:
        if kind.__name__ not in _saves_values:
            _saves_values[kind.__name__] = any("_raw_saved_" in name for name in dir(kind))
    return frozenset([one.__name__ for one in kinds if _saves_values[one.__name__]])


def _is_leaf(asked: Any) -> bool:
    return isinstance(asked, Tensor) and asked.is_leaf


class Awaiting:
    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._judged: set[Any] = set()  # sites
        self._blanks = collections.Counter[Any]()  # by site
        self._lines = collections.defaultdict[Any, _Line](_Line)  # by their places
        self._awaited: dict[_Line, Period] = {}
        self.uses = Uses[_Use]()
        # Since the last step: those that are part of what `autograd.grad` has given for a weight,
        # and whether a `.grad` has had any other source.
        self._returned: set[_Use] = set()
        self._has_accumulated = False

    def _is_judged(self, line: _Line, kinds: Iterable[str]) -> bool:
        return False not in [one in line.sites and line.sites[one] <= self._judged for one in kinds]

    # ---- Passes with `create_graph=True` ----

    @without_function_modes
    def begin(self, started: training.Pass, now: Time, is_followed: bool) -> Occurrence:
        line, kinds = self._lines[calling_place()], _kinds_of(started.nodes)
        if not (is_judged := self._is_judged(line, kinds)):
            is_judged = self._is_judged(line, kinds := _kinds_of(started.needed))
        own = Occurrence(line, kinds, now)
        if started.accumulates and (is_followed or not is_judged):
            # Any tensor on the way may retain its gradient.
            hook = functools.partial(_on_gradients, weakref.ref(own))
            own.hooks = [one.register_prehook(hook) for one in started.nodes]
        return own

    def on_calls(self, own: Occurrence, calls: Sequence[Heard]) -> None:
        """Of a pass that is followed."""
        firsts, own.kept = self._wanted.sort(calls)
        own.is_partial = any(one.case.is_unheard for one in calls)
        if not own.is_partial:
            line = own.line
            line.spots = [one.spot for one in firsts]
            new = [kind for kind in own.kinds if not self._is_judged(line, [kind])]
            line.sites |= dict.fromkeys(new, frozenset(site for site, _ in line.spots))

    def end(
        self, own: Occurrence, results: Any, suspects: Sequence[Heard], skipped: Sequence[Heard]
    ) -> None:
        """The `suspects` are wrong, but their findings are lost unless these very gradients are
        differentiated. A pass that has raised has no `results`, and has skipped all its calls."""
        for hook in own.hooks:
            hook.remove()
        line, doubted = own.line, {one.spot for one in suspects if one.spot[0] not in self._judged}
        unshown = doubted | {one.spot for one in (own.kept if results is None else skipped)}
        self._wanted.awaited |= unshown
        shown = {one.spot[0] for one in own.kept} - {site for site, _ in unshown} - self._judged
        self._judged |= shown
        is_judged = self._is_judged(line, own.kinds)
        self._judged -= self._still_blank(own, shown)
        if is_owed := not self._is_judged(line, own.kinds):
            line.owed |= own.kinds
        self._review(line)
        # While some of a line's passes are owed, its others would spoil their period.
        if (is_owed or self._is_judged(line, line.owed)) and (period := self._awaited.get(line)):
            period.note(own.time, is_partial=own.is_partial)
        if not is_judged:
            use, returned = _Use(line, own.kinds, frozenset(doubted)), nodes_of(results or ())
            self.uses.watch(use, own.nodes | returned)
            # Nothing shows the use of gradients that have all wrongly become constants.
            if returned == {None}:
                self._confirm(use)
                self._trains([use])

    def _still_blank(self, own: Occurrence, sites: set[Any]) -> set[Any]:
        """Zeros leave a pass right, and show nothing of the next."""
        sites = sites - {one.spot[0] for one in own.kept if not one.is_blank}
        self._blanks.update(sites)
        sites = {one for one in sites if self._blanks[one] < _MOST_BLANKS}
        self._wanted.awaited.update(one.spot for one in own.kept if one.spot[0] in sites)
        return sites

    def _review(self, line: _Line) -> None:
        if self._is_judged(line, line.owed) and self._wanted.awaited.isdisjoint(line.spots):
            self._awaited.pop(line, None)
        elif line not in self._awaited:
            self._awaited[line] = Period()

    def expects(self, now: Time) -> bool:
        return True in [period.expects(now) for period in list(self._awaited.values())]

    # ---- What is done with their gradients ----

    @without_function_modes
    def after_pass(
        self, started: training.Pass, weight_test: Callable[[], Callable[[Tensor], bool]]
    ) -> None:
        self._has_accumulated |= started.accumulates
        uses, asked = self.uses.take(), started.inputs
        if uses and asked and all(map(_is_leaf, asked)) and not any(map(weight_test(), asked)):
            return
        for use in uses:
            self._confirm(use)
        if started.accumulates:
            self._trains(uses)
        else:
            self._returned.update(uses)

    def on_step(self) -> None:
        """Or at the end of a job that has no optimizer. A Hessian product beside an ordinary
        backward pass is no part of the update."""
        self._trains([] if self._has_accumulated else self._returned)
        self._returned, self._has_accumulated = set(), False

    def _confirm(self, use: _Use) -> None:
        self._wanted.awaited -= use.suspects
        self._judged.update(site for site, _ in use.suspects)
        self._review(use.line)

    def _trains(self, uses: Iterable[_Use]) -> None:
        for line, kinds, _ in uses:
            line.trained |= kinds
            if period := self._awaited.get(line):
                period.urge()

    def unjudged(self) -> list[Any]:
        """The lines whose second derivatives have trained the weights, and were never judged."""
        lines = list(self._lines.items())
        return [place for place, line in lines if not self._is_judged(line, line.trained)]
