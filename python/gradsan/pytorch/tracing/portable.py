"""A comparison that can be sent to another process."""

from collections.abc import Sequence
from typing import Any

from gradsan.core.judge import Comparison, Floor, Label
from gradsan.core.stats import Stats


class PortableComparison(Comparison):
    """It is pickled as the calls that it has had, since its state is in C."""

    def __init__(self, precision: int, floor: Floor = Floor.MEASURED) -> None:
        super().__init__(precision, floor=floor)
        self._terms = precision, floor
        self._calls: list[tuple[Any, ...]] = []

    def add(self, label: Label, dtype: object, shape: Sequence[int]) -> int:
        self._calls.append(("add", label, dtype, tuple(shape)))
        return super().add(label, dtype, shape)

    def offer(self, tensor: int, stats: Stats) -> None:
        self._calls.append(("offer", tensor, stats))
        super().offer(tensor, stats)

    def widen(self, tensor: int, stats: Stats) -> None:
        self._calls.append(("widen", tensor, stats))
        super().widen(tensor, stats)

    def __reduce__(self) -> tuple[Any, ...]:
        return PortableComparison, self._terms, self._calls

    def __setstate__(self, calls: list[tuple[Any, ...]]) -> None:
        for name, *args in calls:
            getattr(self, name)(*args)
