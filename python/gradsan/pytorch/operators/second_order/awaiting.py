"""Sees to it that a pass with `create_graph=True` finds its calls kept, the next time it comes.

A gradient penalty is one call of a critic among several that are alike, of which only the first is
kept. And it may come only every so many steps, of which few are listened to. One that has trained
the weights and was never judged rules out a pass.
"""

import collections
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.operators.hearing import Heard
from gradsan.pytorch.operators.links import Case

_MOST_TIMES = 6  # that the pass of one line is waited for
_STEPS_AFTER = 16  # each of those times that are listened to, if it has no period


class Time(NamedTuple):
    """Whether a job has an optimizer shows only after its first passes."""

    step: int
    passes: int  # that have come before


class Awaiting:
    def __init__(self) -> None:
        self._spots: dict[Any, bool] = {}  # of calls, and whether each is still waited for
        self._times: dict[Any, list[Time] | None] = {}  # of a line's passes, until it is judged
        self._expected: set[Time] = set()
        self._until = Time(0, 0)
        # Operators at their lines, and Functions: those that a line's passes have been heard to
        # differentiate, and those that have been judged.
        self._needed: dict[Any, set[Any]] = {}
        self._judged: set[Any] = set()
        # Lines whose gradients are differentiated: by the pass under way, and into a `.grad`.
        self._met: set[Any] = set()
        self._trained: set[Any] = set()

    def wants(self, heard: Heard) -> bool:
        """To be kept, beside the first call of its case."""
        is_awaited = self._spots.get(heard.spot)
        return is_awaited is not None and (is_awaited or heard.case.is_open)

    def reopen(self, heard: Heard) -> None:
        """As its pass begins."""
        if heard.call and self._spots.get(heard.spot):
            heard.case.is_settled = False

    def on_calls(self, place: Any, calls: Iterable[Heard]) -> bool:
        """Those of one pass. Returns whether none is left to wait for."""
        alike = collections.defaultdict[Case, list[Heard]](list)
        for one in calls:
            alike[one.case] += [one] if one.spot and not one.case.obstacle else []
        firsts = []
        for case, each in alike.items():
            if kept := [one for one in each if one.call and not case.is_settled]:
                self._spots |= {one.spot: False for one in (each[0], *kept)}
                self._judged.add(each[0].spot[0])
            elif each:
                self._spots.setdefault(each[0].spot, True)
            firsts += each[:1]
        # Listening may have begun in the middle of the forward pass.
        if any(case.step < 0 and not case.obstacle for case in alike):
            return False
        self._needed.setdefault(place, set()).update(one.spot[0] for one in firsts)
        return bool(firsts) and not any(self._spots[one.spot] for one in firsts)

    def _is_judged(self, place: Any) -> bool:
        return place in self._needed and self._needed[place] <= self._judged

    @without_function_modes
    def on_gradients(self, place: Any, started: training.Pass, gradients: Iterable[Any]) -> None:
        """Those that the pass of this line has returned, or else has put into a `.grad`."""
        if not self._is_judged(place):
            if started.accumulates:
                ends = started.inputs or training.leaves_among(started.nodes)
                gradients = [one.grad for one in ends if isinstance(one, Tensor)]
            for node in filter(None, {one.grad_fn for one in gradients if isinstance(one, Tensor)}):
                node.register_prehook(functools.partial(self._on_node, place))

    @unseen
    def _on_node(self, place: Any, _: Any) -> None:
        self._met.add(place)

    def after_pass(self, *, accumulates: bool) -> None:
        met, self._met = self._met, set()
        self._trained.update(met if accumulates else ())

    def unjudged(self) -> list[Any]:
        """The lines whose second derivatives have trained the weights, and were never judged."""
        return [place for place in list(self._trained) if not self._is_judged(place)]

    def on_pass(self, place: Any, now: Time, *, is_judged: bool) -> None:
        """`place` is the line that has started it."""
        times = self._times.setdefault(place, [])
        if times is None or is_judged or len(times) == _MOST_TIMES:
            self._times[place] = None
            if is_judged and not self.unjudged():
                self._until = Time(0, 0)
        elif not (times and 0 < now.step == times[-1].step):
            last = times[-1] if times else Time(now.step - 1, now.passes - 1)
            self._expected.add(Time(2 * now.step - last.step, 2 * now.passes - last.passes))
            times.append(now)
            if len(times) > 2 and place in self._trained:
                self._until = Time(now.step + _STEPS_AFTER, now.passes + _STEPS_AFTER)

    def expects(self, now: Time) -> bool:
        if now.step:
            return now.step < self._until.step or any(
                one.step == now.step for one in self._expected
            )
        return now.passes < self._until.passes or now in self._expected
