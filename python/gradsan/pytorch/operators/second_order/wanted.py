"""Which calls a pass with `create_graph=True` must find kept, the next time it comes.

A gradient penalty is one call of a critic among several that are alike, of which only the first is
kept. A call's `spot` is its site, which is an operator at its line or a Function, and its number
there.
"""

import collections
from collections.abc import Iterable
from typing import Any

from gradsan.pytorch.operators.hearing import Heard
from gradsan.pytorch.operators.links import Case

# After so many misses, a call's number seems to vary, and up to so many of its case are kept.
_MISSES, _MOST_KEPT = 2, 32


class Wanted:
    def __init__(self) -> None:
        self.awaited: set[Any] = set()  # spots
        self._usual: set[Any] = set()  # the spots that such passes take
        self._misses = collections.Counter[Any]()  # by site, since a call there was last found kept

    def _is_lost(self, heard: Heard) -> bool:
        return self._misses[heard.spot[0]] >= _MISSES

    def wants(self, heard: Heard) -> bool:
        """To be kept, beside the first call of its case."""
        return (
            heard.spot in self.awaited
            or (heard.spot in self._usual and heard.case.is_open)
            or (self._is_lost(heard) and len(heard.case.kept) < _MOST_KEPT)
        )

    def reopen(self, heard: Heard) -> None:
        """As its pass begins."""
        if heard.call and (heard.spot in self.awaited or self._is_lost(heard)):
            heard.case.is_settled = False

    def sort(self, calls: Iterable[Heard]) -> tuple[list[Heard], list[Heard]]:
        """Of those of one pass, the first of each case; and those that it can judge."""
        alike = collections.defaultdict[Case, list[Heard]](list)
        for one in calls:
            if one.spot and not one.case.obstacle:
                alike[one.case].append(one)
        kept = [one for each in alike.values() for one in each if one.call]
        kept = [one for one in kept if not one.case.is_settled]
        found, firsts = {one.case for one in kept}, [each[0] for each in alike.values()]
        for one in (*kept, *(one for one in firsts if one.case in found)):
            self._usual.add(one.spot)
            self.awaited.discard(one.spot)
            self._misses.pop(one.spot[0], None)
        missed = [one.spot for one in firsts if one.spot not in self._usual]
        self.awaited.update(missed)
        self._misses.update({site for site, _ in missed})
        return firsts, kept
