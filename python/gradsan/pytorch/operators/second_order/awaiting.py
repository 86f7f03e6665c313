"""Sees to it that a pass with `create_graph=True` finds its calls kept, the next time it comes.

A gradient penalty is one call of a critic among several that are alike, of which only the first is
kept. And it may come only every so many steps, of which few are listened to.
"""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

from gradsan.pytorch.operators.hearing import Heard
from gradsan.pytorch.operators.links import Case

_MOST_TIMES = 6  # that the pass of one line is waited for


class Time(NamedTuple):
    """Whether a job has an optimizer shows only after its first passes."""

    step: int
    passes: int  # that have come before


class Awaiting:
    def __init__(self) -> None:
        self._spots: dict[Any, bool] = {}  # of calls, and whether each is still waited for
        self._times: dict[Any, list[Time] | None] = {}  # of a line's passes, until it is judged
        self._expected: set[Time] = set()
        self._is_judged: dict[Any, bool] = {}  # for each line of which a pass has been heard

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
            elif each:
                self._spots.setdefault(each[0].spot, True)
            firsts += each[:1]
        is_judged = bool(firsts) and not any(self._spots[one.spot] for one in firsts)
        if firsts:
            self._is_judged[place] = is_judged or self._is_judged.get(place, False)
        return is_judged

    def unjudged(self) -> list[Any]:
        """The lines whose passes have been heard, but never with all their calls kept."""
        return [place for place, is_judged in self._is_judged.items() if not is_judged]

    def on_pass(self, place: Any, now: Time, *, is_judged: bool) -> None:
        """`place` is the line that has started it."""
        times = self._times.setdefault(place, [])
        if times is None or is_judged or len(times) == _MOST_TIMES:
            self._times[place] = None
        elif not (times and 0 < now.step == times[-1].step):
            last = times[-1] if times else Time(now.step - 1, now.passes - 1)
            self._expected.add(Time(2 * now.step - last.step, 2 * now.passes - last.passes))
            times.append(now)

    def expects(self, now: Time) -> bool:
        return any(one.step == now.step if now.step else one == now for one in self._expected)
