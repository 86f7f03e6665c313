"""Passes what eager code does on to the checks `kernel` and `step`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from gradsan.base.shield import contained
from gradsan.pytorch.internals.hooks import Boxed
from gradsan.pytorch.internals.taps import training
from gradsan.pytorch.kernels.follower import Follower
from gradsan.pytorch.kernels.graphs import GraphKernels
from gradsan.pytorch.steps.observer import Observer


class Sentry:
    """The events are those of `internals.taps.hearing`, and are methods of the two checks. Those
    report their own failures; `missed` hears of one in between."""

    def __init__(
        self, kernels: Follower, missed: Callable[[Exception], None], steps: Observer | None = None
    ) -> None:
        self.kernels, self.steps, self._missed = kernels, steps, missed
        self._graphs = GraphKernels(kernels, Sentry(kernels, missed) if steps else self)
        self._step_of_pass: int | None = None  # while the checks conclude a pass

    @property
    def optimizer_step(self) -> int:
        """A backward pass may end its step before the kernels in it are judged."""
        if self._step_of_pass is not None:
            return self._step_of_pass
        return self.steps.optimizer_step if self.steps else 0

    def hear(self, event: str, *args: Any) -> Any:
        if event == "backward":
            return contained(lambda: self._backward(*args), self._missed)
        check = self.kernels if event == "applying" else self.steps
        return check and contained(lambda: getattr(check, event)(*args), self._missed)

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        self.hear("calling", program, args)
        contained(lambda: self._graphs.calling(program, args), self._missed)

    def listening(self, program: fx.GraphModule, compiled: Boxed, *, backward: bool) -> Boxed:
        return self._graphs.listening(program, compiled, backward=backward)

    def _backward(self, started: training.Pass) -> training.After | None:
        nodes = functools.cache(lambda: training.nodes_under(started.roots))
        checks = (self.steps, self.kernels, self._graphs)
        afters = [after for check in checks if check and (after := check.backward(started, nodes))]

        step = self.optimizer_step

        def after_all(results: Any) -> None:
            self._step_of_pass = step
            try:
                for after in afters:
                    contained(functools.partial(after, results), self._missed)
            finally:
                self._step_of_pass = None

        return after_all if afters else None
