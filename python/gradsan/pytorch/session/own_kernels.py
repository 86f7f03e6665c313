"""The checks of a case's eager code, whose steps can be taken again."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import Any, cast

from torch import Tensor

from gradsan.base.shield import CHECK_SECONDS, time_limit
from gradsan.core.pace import Pace
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.checks.facts import Fact, Judged, KernelJudged, Unfinished
from gradsan.pytorch.internals.interception import Subscriber, intercepting
from gradsan.pytorch.kernels.check import KernelCheck
from gradsan.pytorch.kernels.export import Reproducible
from gradsan.pytorch.operators.check import OperatorCheck
from gradsan.pytorch.program.names import Names


class _GivenNames(Names):
    def __init__(self, name_of: Callable[[Tensor], str | None] | None) -> None:
        super().__init__()
        self._name_of = name_of

    def get(self, tensor: Tensor) -> str | None:
        return self._name_of(tensor) if self._name_of else None

    def learn(self, args: Iterable[Any]) -> None:
        """There are no others."""


class OwnKernels:
    """`facts` are for each check's ledger. `faulty` has a call of each wrong kernel. With
    `name_of`, it runs no kernel again, but judges the operators, as `of_operators` tell."""

    def __init__(
        self, trusted: Collection[str], name_of: Callable[[Tensor], str | None] | None = None
    ) -> None:
        self.facts: list[Fact] = []
        self.of_operators: list[Fact] = []
        checks = {"kernel": KernelCheck, "operator": OperatorCheck}
        self.faulty: dict[str, Reproducible] = {}
        self._dispatcher = EventDispatcher(
            checks if name_of else {"kernel": KernelCheck},
            self._enter,
            Pace(1),
            time_limit(CHECK_SECONDS),
            reruns=name_of is None,
            tapes=False,
            trusted=trusted,
            names=_GivenNames(name_of),
        )
        self.tracker = cast(KernelCheck, self._dispatcher.checks["kernel"])

    def _enter(self, check: str, facts: list[Fact], call: Reproducible | None = None) -> None:
        (self.of_operators if check == "operator" else self.facts).extend(facts)
        if call and any(
            isinstance(one, Judged) and one.comparison.judge().is_wrong for one in facts
        ):
            self.faulty.setdefault(call.name, call)

    @property
    def has_judged(self) -> bool:
        return any(isinstance(one, KernelJudged) and one.gradients for one in self.facts)

    @property
    def failures(self) -> list[Fact]:
        return [one for one in self.facts if isinstance(one, Unfinished)]

    def replayed(self) -> contextlib.AbstractContextManager[None]:
        dispatcher = self._dispatcher
        hears = "operator" in dispatcher.checks
        return intercepting(
            Subscriber(lambda: dispatcher, dispatcher.missed, hears_operators=hears)
        )
