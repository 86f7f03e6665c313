"""The one engine: runs the checks that a policy asks for, and enters what they find in a ledger."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from gradsan._judge import Entry, Ledger, Verdict
from gradsan._shield import (
    CHECK_SECONDS,
    ObstacleError,
    contained,
    describe_failure,
    time_limit,
    undisturbed,
)
from gradsan.pytorch.backward import check_backward
from gradsan.pytorch.caches import caches_off
from gradsan.pytorch.calls import Call
from gradsan.pytorch.evidence import Facts
from gradsan.pytorch.forward import check_forward
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.room import borrowing, wait_for
from gradsan.pytorch.stats import cuda_obstacle
from gradsan.pytorch.tensors import aside
from gradsan.pytorch.trace import check_trace, refuse_users_code

Result = TypeVar("Result")


class Check(NamedTuple):
    run: Callable[[Recording, Joint, Call], Facts]
    against: str


GRAPH_CHECKS = {
    "backward": Check(check_backward, "a high-precision replay of the backward graph"),
    "forward": Check(check_forward, "a high-precision replay of the forward graph"),
    "trace": Check(check_trace, "the eager program in float64"),
}

_LONGEST_WAIT = threading.TIMEOUT_MAX / 2


class Policy:
    """When to check, and what to do with a finding. This one is `gradsan check`'s."""

    # How many split-rounding hazards of a graph get figures. Each costs a replay.
    measured_hazards = 3
    # Whether the program is a job that must not notice: none of its code is run a second time, a
    # tensor that overflowed is passed over, and findings carry their step.
    watches = False

    def __init__(
        self, name_of: Callable[[Tensor], str | None], checks: Collection[str] = GRAPH_CHECKS
    ) -> None:
        self._name_of, self.checks = name_of, checks
        self.graphs: list[Recording] = []
        self.seconds = time_limit(CHECK_SECONDS)

    def caches(self) -> contextlib.AbstractContextManager[Any]:
        return caches_off()

    def name_of(self, tensor: Tensor, variable: str) -> str | None:
        return self._name_of(tensor)

    def compiling(self, graph: Recording) -> None:
        """Hears of a graph that is being compiled."""
        self.graphs.append(graph)

    def adopt(self, graph: Recording) -> None:
        """Hears of a graph before its first call in this session."""

    def due(self, graph: Recording) -> Collection[str]:
        """Which of `forward` and `backward` to run on the call that is about to start."""
        return self.checks

    def prepare(self, graph: Recording, call: Call, args: Sequence[Any]) -> None:
        """Hears of a call that is about to be checked."""

    def follow(self, graph: Recording, call: Call, outputs: Sequence[Any]) -> None:
        """Hears what that call returned."""

    def spent(self, graph: Recording, call: Call, check: str, seconds: float) -> None:
        """Hears how long a piece of work for a check took."""

    def failed(self, graph: Recording, check: str, error: Exception) -> None:
        """Hears why a check could not run."""

    def hear(self, graph: Recording, call: Call, news: Sequence[Entry]) -> None:
        """Hears that the ledger has changed, with the findings and hazards that are new."""


class Session:
    """No method raises anything but the job's own exceptions."""

    def __init__(self, ledger: Ledger, policy: Policy, first_number: int = 0) -> None:
        self.ledger, self.policy = ledger, policy
        # The autograd engine has a thread for each device, and the ledger is not thread-safe.
        self.lock = threading.RLock()
        self.waiting: list[tuple[Recording, Call]] = []  # for `trace`, unless the policy watches
        self._numbers: weakref.WeakKeyDictionary[Recording, int] = weakref.WeakKeyDictionary()
        self._next_number = first_number

    def adopt(self, graph: Recording) -> None:
        """Gives the graph its number in this session."""
        if graph not in self._numbers:
            with self.lock:
                self._numbers[graph] = graph.number = self._next_number
                self._next_number += 1
                self.policy.adopt(graph)
        graph.number, graph.meter.most = self._numbers[graph], self.policy.measured_hazards

    def missed(self, error: Exception) -> None:
        """Enters that a graph is being compiled as if nobody listened."""
        with self.lock:
            self.ledger.doubt(f"A graph could not be watched: {describe_failure(error)}")

    # ---- Running checks ----

    def attempt(
        self,
        graph: Recording,
        call: Call,
        check: str,
        work: Callable[[], Result],
        *,
        replays: bool = False,
    ) -> Result | None:
        """Does some work for a check. A failure skips that check and disturbs nothing else.

        Work that only keeps tensors leaves its transfers running, for the one that `replays`.
        """

        def report(error: Exception) -> None:
            self.fail(graph, check, error)
            failures.append(True)

        def shielded() -> Result | None:
            with undisturbed(self.policy.seconds), self._alone():
                if not replays:
                    wait_for(call.device)  # What the job had queued is not ours to pay for.
                start = time.perf_counter()
                with aside(), borrowing(call.device) if replays else contextlib.nullcontext():
                    result = contained(work, report)
                self.policy.spent(graph, call, check, time.perf_counter() - start)
                return result

        failures: list[bool] = []
        result = contained(shielded, report)
        if failures:
            self._tell(graph, call, [])
        return result

    @contextlib.contextmanager
    def _alone(self) -> Any:
        if not self.lock.acquire(timeout=min(self.policy.seconds, _LONGEST_WAIT)):
            raise ObstacleError("another thread's check did not end")
        try:
            yield
        finally:
            self.lock.release()

    def check(self, graph: Recording, call: Call, name: str) -> None:
        def work() -> list[Entry]:
            assert graph.joint is not None
            if name == "trace" and self.policy.watches:
                refuse_users_code(graph.program)
            return self._enter(graph, call, name, GRAPH_CHECKS[name].run(graph, graph.joint, call))

        news = self.attempt(graph, call, name, work, replays=True)
        if news is not None:
            self._tell(graph, call, news)

    def _tell(self, graph: Recording, call: Call, news: Sequence[Entry]) -> None:
        def tell() -> None:
            with undisturbed(), self._alone():
                self.policy.hear(graph, call, news)

        contained(tell, lambda error: self.note("A result could not be passed on", error))

    def check_waiting(self) -> None:
        while self.waiting:
            graph, call = self.waiting.pop(0)
            self.check(graph, call, "trace")
            call.release()

    # ---- Entering results ----

    def note(self, what: str, error: Exception) -> None:
        with self.lock:
            self.ledger.note(f"{what}: {describe_failure(error)}")

    def fail(self, graph: Recording, check: str, error: Exception) -> None:
        with self.lock:
            self._skip(graph, check, describe_failure(error))
            if not isinstance(error, ObstacleError):
                self.policy.failed(graph, check, error)

    def _skip(self, graph: Recording, check: str, reason: str) -> None:
        """No verdict of `pass` does without a half-precision graph's backward check."""
        required = check == "backward" and not (graph.joint is not None and graph.joint.is_wide)
        self.ledger.check(check, graph.number, ran=False, reason=reason, required=required)

    def account_for_graphs(self) -> None:
        """Enters why each graph that trains, and has had no backward check, went without."""
        for graph, number in list(self._numbers.items()):
            if not graph.trains or graph.backward_checks or graph.number != number:
                continue
            if graph.backward_calls or torch._dynamo.config.compiled_autograd:
                self._skip(
                    graph, "backward", "its backward pass ran where it could not be recorded"
                )
            else:
                reason = "no gradient flowed through it"
                self.ledger.check("backward", number, ran=False, reason=reason)

    def _enter(self, graph: Recording, call: Call, check: str, facts: Facts) -> list[Entry]:
        """Returns the findings that are new, and the hazards that have begun to grow."""
        ledger, trial, watches = self.ledger, facts.trial, self.policy.watches
        if obstacle := cuda_obstacle():
            ledger.note(f"Tensors were compared on the CPU, which is slower: {obstacle}")
        verdict, news = trial.judge(), []
        if facts.unsettled is not None:
            flagged = trial.labels[[one.is_wrong for one in trial.verdicts].index(True)]["name"]
            ledger.doubt(
                f"The {check} check flagged {flagged}, and could not finish trying what might "
                f"excuse that: {describe_failure(facts.unsettled)}."
            )
            raise facts.unsettled
        if check == "backward":
            hazards = list(graph.hazards.values())
            news = ledger.hazards(graph.number, call.step if watches else None, hazards)
        judged = self._enter_coverage(graph, check, facts)
        # All values of the forward check lie inside the graph, and are reported only if wrong.
        if not judged or (check == "forward" and not verdict.is_wrong):
            return news
        context: Entry = {"graph": graph.number, "step": call.step, "rough": facts.rough}
        if verdict.is_wrong:
            seen = {
                node: one.is_wrong
                for place, one in sorted(
                    enumerate(trial.verdicts), key=lambda pair: pair[1].is_wrong
                )
                if (node := facts.nodes.get(place)) is not None and one != Verdict.UNSEEN
            }
            context["cause"] = graph.blame(check, seen)
        lenient = watches or check != "backward"
        against = GRAPH_CHECKS[check].against
        return news + ledger.enter(trial, check, against, lenient=lenient, **context)

    def _enter_coverage(self, graph: Recording, check: str, facts: Facts) -> bool:
        """Enters that the check ran, and what it left out. False if it judged nothing."""
        verdicts, labels = facts.trial.verdicts, facts.trial.labels
        if not verdicts and check == "backward":
            self.ledger.check(check, graph.number, ran=True, reason="it has no gradient")
        passed_over = [Verdict.UNSEEN, *([Verdict.INCONCLUSIVE] if self.policy.watches else [])]
        # What was passed to a recorded operator is judged besides the results.
        own = [
            one for one, label in zip(verdicts, labels, strict=True) if label["kind"] != "tensor"
        ]
        unjudged = sum(one in passed_over for one in own)
        why = "they are not plain dense tensors"
        if Verdict.INCONCLUSIVE in passed_over and Verdict.INCONCLUSIVE in own:
            why = "they overflowed"
        elif facts.obstacles:
            why = f"{', '.join(facts.obstacles)} cannot be run twice"
        reason = f"{unjudged} of {len(own)} tensors were left out: {why}" if unjudged else None
        mostly = check == "backward" and facts.obstacles and 2 * unjudged > len(own)
        if reason and (mostly or unjudged == len(own)):
            self._skip(graph, check, reason)  # What it did see can be a fault, but earns no pass.
        elif own:
            self.ledger.check(check, graph.number, ran=True, reason=reason)
        return any(one not in passed_over for one in verdicts)
