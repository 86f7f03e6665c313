"""The `kernel` check of a case, whose steps can be taken again."""

import contextlib
from typing import cast

from gradsan.base.shield import CHECK_SECONDS, time_limit
from gradsan.core.pace import Pace
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.checks.facts import Fact, Judged, KernelJudged, Unfinished
from gradsan.pytorch.internals.interception import Subscriber, intercepting
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.check import KernelCheck


class OwnKernels:
    """`facts` are for each check's ledger. `faulty` has a call of each wrong kernel."""

    def __init__(self, *, reruns: bool = True) -> None:
        self.facts: list[Fact] = []
        self.faulty: dict[str, KeptCall] = {}
        self._dispatcher = EventDispatcher(
            {"kernel": KernelCheck}, self._enter, Pace(1), time_limit(CHECK_SECONDS), reruns=reruns
        )
        self.tracker = cast(KernelCheck, self._dispatcher.checks["kernel"])

    def _enter(self, check: str, facts: list[Fact], call: KeptCall | None = None) -> None:
        self.facts += facts
        if call and any(
            isinstance(one, Judged) and one.comparison.judge().is_wrong for one in facts
        ):
            self.faulty.setdefault(call.kernel.name, call)

    @property
    def has_judged(self) -> bool:
        return any(isinstance(one, KernelJudged) and one.gradients for one in self.facts)

    @property
    def failures(self) -> list[Fact]:
        return [one for one in self.facts if isinstance(one, Unfinished)]

    def replayed(self) -> contextlib.AbstractContextManager[None]:
        return intercepting(Subscriber(lambda: self._dispatcher, self._dispatcher.missed))
