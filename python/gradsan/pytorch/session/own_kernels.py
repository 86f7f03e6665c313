"""The `kernel` check of a case, whose steps can be taken again."""

import contextlib
from collections.abc import Iterator

from gradsan.base.shield import CHECK_SECONDS, time_limit
from gradsan.pytorch.checks.facts import Fact, Judged, KernelFate, Unfinished
from gradsan.pytorch.checks.failures import unheard
from gradsan.pytorch.internals.taps.hearing import hearing
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.follower import Follower
from gradsan.pytorch.session.sentry import Sentry


class OwnKernels:
    """`facts` are for each examination's ledger. `faulty` has a call of each wrong kernel."""

    def __init__(self, *, reruns: bool = True) -> None:
        self.facts: list[Fact] = []
        self.faulty: dict[str, KeptCall] = {}
        self.follower = Follower(
            self._enter, lambda: 0, time_limit(CHECK_SECONDS), reruns=reruns, paces=False
        )

    def _enter(self, facts: list[Fact], call: KeptCall | None) -> None:
        self.facts += facts
        if call and any(isinstance(one, Judged) and one.trial.judge().is_wrong for one in facts):
            self.faulty.setdefault(call.kernel.name, call)

    @property
    def has_judged(self) -> bool:
        return any(isinstance(one, KernelFate) and one.gradients for one in self.facts)

    @property
    def failures(self) -> list[Fact]:
        return [one for one in self.facts if isinstance(one, Unfinished)]

    @contextlib.contextmanager
    def hearing(self) -> Iterator[None]:
        def missed(error: Exception) -> None:
            self.facts.append(unheard(error))

        sentry = Sentry(self.follower, missed)
        with hearing(lambda: sentry, missed):
            yield
