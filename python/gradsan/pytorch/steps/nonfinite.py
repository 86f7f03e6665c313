"""Scans the weights for src/steps/nonfinite.h.

Each scan leaves the largest magnitude of each weight on its device. Reading that waits for the
device, so it is put off until a step that is checked.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from ctypes import c_double, c_int32
from typing import Any, NamedTuple

from torch import Tensor

from gradsan.core.native import Entry, array
from gradsan.core.steps import WeightHistory
from gradsan.pytorch.graph.sites import Line, site_of_line
from gradsan.pytorch.internals.tensors import largest_magnitudes
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.values import values_of

_KEPT_BYTES, _KEPT_OF_A_MODEL, _MOST_KEPT = 32768, 4, 64


class _Scan(NamedTuple):
    moment: tuple[int, bool]  # a step, and whether that was after its update
    weights: list[int]
    magnitudes: Tensor


class NonFinite:
    def __init__(self, names: Names) -> None:
        self._names, self._history = names, WeightHistory()
        self._numbers: dict[tuple[int, str], int] = {}  # An id alone may be used again.
        self._unread: list[_Scan] = []
        # Views of a few small weights, for the last scan: the job may have dropped its model.
        self._kept: collections.deque[tuple[int, Tensor]] = collections.deque(maxlen=_MOST_KEPT)

    @property
    def is_on_host(self) -> bool:
        """Whether reading would wait for nothing."""
        return all(scan.magnitudes.is_cpu for scan in self._unread)

    def scan(self, parameters: Sequence[Tensor], step: int, *, is_after: bool) -> int:
        """Before or after that step's update. Returns how many bytes it reads on a device."""
        pairs, small = [], []
        for parameter in parameters:
            if (values := values_of(parameter)) is None:
                continue
            if (key := (id(parameter), self._names.name_of(parameter))) not in self._numbers:
                self._numbers[key] = self._history.add(self._names.describe([parameter]))
                if max(values.nbytes, values.untyped_storage().nbytes()) <= _KEPT_BYTES:
                    small.append((self._numbers[key], values.detach()))
            pairs.append((self._numbers[key], values))
        self._kept += small[:: max(len(small) // _KEPT_OF_A_MODEL, 1)]
        return self._scan(pairs, (step, is_after))

    def scan_kept(self, step: int) -> None:
        self._scan([pair for pair in self._kept if values_of(pair[1]) is not None], (step, False))
        self._kept.clear()

    def _scan(self, pairs: Sequence[tuple[int, Tensor]], moment: tuple[int, bool]) -> int:
        groups: dict[Any, list[tuple[int, Tensor]]] = {}
        for weight, values in pairs:
            groups.setdefault((values.device, values.dtype), []).append((weight, values))
        for group in groups.values():
            weights, tensors = map(list, zip(*group, strict=True))
            self._unread.append(_Scan(moment, weights, largest_magnitudes(tensors)))
        return sum(values.nbytes for _, values in pairs if not values.is_cpu)

    def _has_turned(self, parameter: Tensor) -> bool:
        number = self._numbers.get((id(parameter), self._names.name_of(parameter)), -1)
        return bool(self._history.has_turned(number))

    def judge(self, step: int, held: Sequence[Tensor], *lines: Line | None) -> Iterator[Entry]:
        """`held` are the parameters that `step` has just updated, if it has. The `lines` are those
        of the backward pass and of the update."""
        unread, self._unread = self._unread, []
        for moment, group in itertools.groupby(unread, key=lambda scan: scan.moment):
            scans = list(group)
            weights = array(c_int32, [one for scan in scans for one in scan.weights])
            sizes = array(c_double, [one for scan in scans for one in scan.magnitudes.tolist()])
            if self._history.read(*moment, weights, sizes, len(sizes)):
                turned = filter(self._has_turned, held if moment == (step, True) else ())
                known = [values for one in turned if (values := values_of(one.grad)) is not None]
                finite = sum(bool(largest_magnitudes([one]).isfinite()) for one in known)
                yield self._history.violation(len(known), finite, *map(site_of_line, lines))
