"""The rules that watch what an update does to the weights, and the time that they may take."""

import time
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.steps import can_afford_scans
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.steps.findings import Line, users_line
from gradsan.pytorch.steps.frozen import Frozen
from gradsan.pytorch.steps.nonfinite import NonFinite


class Updates:
    """They look at each step that is checked, and at the others for as long as that is cheap. So a
    short job learns the very step of a fault, and a long one the steps between which it lies."""

    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._non_finite, self._frozen = NonFinite(name_of), Frozen(name_of)
        self._spent, self._bytes, self._start = 0.0, 0, time.perf_counter()
        self._line: Line | None = None  # of the latest optimizer step

    @property
    def can_afford(self) -> bool:
        return bool(can_afford_scans(self._spent, self._bytes, time.perf_counter() - self._start))

    def spend(self, seconds: float) -> None:
        self._spent += seconds

    def before(self, optimizer: Optimizer, step: int, *, is_due: bool) -> None:
        held = parameters_of(optimizer)
        self._bytes += self._non_finite.scan(held, step, is_after=False) * (not is_due)
        self._frozen.before_update(held)

    def after(
        self, optimizer: Optimizer, step: int, pass_line: Line | None, *, is_due: bool
    ) -> Iterator[Fact]:
        held = parameters_of(optimizer)
        self._line = users_line() if is_due else self._line
        self._bytes += self._non_finite.scan(held, step, is_after=True) * (not is_due)
        if is_due or self._non_finite.is_on_host:
            yield from self._non_finite.judge(step, held, pass_line, self._line)
        yield from self._frozen.after_update(step)

    def between(self, weights: Sequence[Tensor], step: int, line: Line | None) -> Iterator[Fact]:
        """Before that step, where no update was watched: it is compiled, or the script's own."""
        self._non_finite.scan(weights, step, is_after=False)
        yield from self._non_finite.judge(step, (), line, self._line)

    def conclude(self, weights: Sequence[Tensor], steps: int, line: Line | None) -> Iterator[Fact]:
        self._non_finite.scan_kept(steps)
        return self.between(weights, steps, line)
