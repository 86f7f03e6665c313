"""The one engine: runs the checks that a policy asks for, and enters what they find in a ledger."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from gradsan.base.errors import (
    ObstacleError,
    PrivateNameError,
    ProgramError,
    UsageError,
    describe_failure,
)
from gradsan.base.shield import contained, shielded
from gradsan.core.judge import Comparison, CoverageStatus, Label, Ledger, Verdict
from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.eager import CompiledSteps
from gradsan.pytorch.checks.facts import Deferred, Fact, Judged
from gradsan.pytorch.checks.failures import UnfinishedError, does_not_apply, fact_of, status_after
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.checks.table import AT_MOMENT, CHECKS
from gradsan.pytorch.internals.hooks import operators
from gradsan.pytorch.internals.hooks.training import our_own
from gradsan.pytorch.replay.calls import Call, Layer
from gradsan.pytorch.session.coverage import GradientCoverage
from gradsan.pytorch.session.layers import LayerTable
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed
from gradsan.pytorch.tensors.room import borrowing, wait_for
from gradsan.pytorch.tracing.queue import Answer, TraceQueue

Result = TypeVar("Result")

_LONGEST_WAIT = threading.TIMEOUT_MAX / 2


def _part_of(check: str, call: Call | None) -> str | None:
    """A check of one layer does not make up for that of another which shares its graph."""
    return str(id(call.layer)) if call and CHECKS[check].moment != "once" else None


class Session:
    """No method raises anything but the job's own exceptions."""

    def __init__(self, ledger: Ledger, policy: Policy, first_number: int = 0) -> None:
        self.ledger, self.policy = ledger, policy
        # The autograd engine has a thread for each device, and the ledger is not thread-safe.
        self.lock = threading.RLock()
        self.waiting: list[tuple[Recording, Call]] = []  # for "once", unless the policy watches
        self.coverage = GradientCoverage(first_number)
        self.dispatch: Callable[..., Any] = lambda *event: None  # to the checks of eager code
        self.optimizer_step: Callable[[], int] = lambda: 0  # gives the one that is under way
        self.spares_memory = True  # whether a watched job's peak matters more than a quick answer
        self.dumps = False  # whether a late finding needs the arguments of its call
        self.deferred = TraceQueue[tuple[str, Subject, Deferred]]()

    def adopt(self, graph: Recording) -> LayerTable:
        """Gives the graph its number in this session."""
        if (table := self.coverage.tables.get(graph)) is None:
            with self.lock:
                table = self.coverage.open(graph)
                if graph.trace_is_unfinished:
                    graph.traced = graph.trace_is_unfinished = False
        graph.number, graph.meter.most = table.number, self.policy.measured_hazards
        graph.spares_memory = self.spares_memory
        return table

    # ---- Running checks ----

    def attempt(
        self, graph: Recording, call: Call, moment: str, work: Callable[[], Result], check: str = ""
    ) -> Result | None:
        """Runs a `check`, or else keeps tensors for a moment, and leaves those transfers running.

        A failure skips that check, or all of that moment, and disturbs nothing else.
        """

        def report(error: Exception) -> None:
            self.fail(graph, [check] if check else AT_MOMENT[moment], error, call)
            failures.append(True)

        failures: list[bool] = []
        around = functools.partial(self._working, graph, call, moment, is_check=bool(check))
        result = shielded(work, report, around, self.policy.seconds)
        if failures:
            self._tell(graph, call, [])
        return result

    @contextlib.contextmanager
    def _working(
        self, graph: Recording, call: Call, moment: str, *, is_check: bool
    ) -> Iterator[None]:
        with self._alone():
            if not is_check:
                wait_for(call.device)  # What the job had queued is not ours to pay for.
            start = time.perf_counter()
            with (
                operators.paused() if is_check else contextlib.nullcontext(),
                unnoticed(),
                our_own(),
                borrowing(call.device) if is_check else contextlib.nullcontext(),
            ):
                yield
            self.policy.spent(graph, call, moment, time.perf_counter() - start)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self.lock.acquire(timeout=min(self.policy.seconds, _LONGEST_WAIT)):
            raise UnfinishedError("another thread's check did not end", CoverageStatus.TIME)
        try:
            yield
        finally:
            self.lock.release()

    def check(self, graph: Recording, call: Call, moment: str) -> None:
        for name in filter(self.policy.checks.__contains__, AT_MOMENT[moment]):
            news: list[Entry] = []
            work = functools.partial(self._run, name, graph, call, news)
            if self.attempt(graph, call, moment, work, name) or news:
                self._tell(graph, call, news)

    def check_steps(self, steps: CompiledSteps) -> None:
        """These checks run the user's program, so its failures are not ours to contain."""
        for name in filter(self.policy.checks.__contains__, AT_MOMENT["steps"]):
            failures: list[Exception] = []
            contained(functools.partial(self._run_on_steps, name, steps), failures.append)
            for error in failures:
                if isinstance(error, ProgramError | UsageError | PrivateNameError):
                    raise error
                self.ledger.enter_fact(fact_of(error), check=name)

    def _run_on_steps(self, name: str, steps: CompiledSteps) -> None:
        self._enter(name, None, CHECKS[name].run(steps))

    def _run(self, name: str, graph: Recording, call: Call, news: list[Entry]) -> bool:
        """Adds to `news` as it goes, since a check may find something and then fail."""
        assert graph.joint is not None
        for fact in CHECKS[name].run(Subject(graph, graph.joint, call)):
            news += self._enter(name, graph, [fact], call)
        return True

    def _tell(self, graph: Recording, call: Call, news: Sequence[Entry]) -> None:
        failed = functools.partial(self.note, "A result could not be passed on")
        shielded(lambda: self.policy.hear(graph, call, news), failed, self._alone)

    def check_waiting(self) -> None:
        while self.waiting:
            graph, call = self.waiting.pop(0)
            self.check(graph, call, "once")
            call.release()

    # ---- Checks that go on beside the job ----

    def _defer(self, check: str, graph: Recording, call: Call, fact: Deferred) -> None:
        assert graph.joint is not None
        call = dataclasses.replace(call, due=(), overwritten={}, current=None, tangents=[])
        call.arguments = call.arguments if self.dumps else None
        self.deferred.add(fact.task, (check, Subject(graph, graph.joint, call), fact))

    def collect(self) -> None:
        """Enters those that have ended. It is cheap enough for every call."""
        while self.deferred.has_answer() and not is_capturing():
            self._enter_answer()

    @contextlib.contextmanager
    def finishing(self, *, waits: bool) -> Iterator[None]:
        """Afterwards none is left. If it `waits`, they share the time of one check to end in."""
        try:
            yield
            deadline = time.monotonic() + (self.policy.seconds if waits else 0)
            while self.deferred.has_answer(deadline - time.monotonic()):
                self._enter_answer()
        finally:
            reason = "it ran beside the job, and had not ended on the host when the job did"
            with self.lock:
                for check, (graph, _, call), _ in self.deferred.close():
                    self.fail(graph, [check], UnfinishedError(reason, CoverageStatus.MEMORY), call)

    def _enter_answer(self) -> None:
        taken = shielded(self.deferred.take, self._lose_answer, self._alone)
        if taken is not None:
            (check, subject, fact), answer = taken
            graph, _, call = subject
            enter = functools.partial(self._conclude, check, subject, fact, answer)
            fail = functools.partial(self.fail, graph, [check], call=call)
            self._tell(graph, call, shielded(enter, fail, self._alone) or [])
            call.release()

    def _lose_answer(self, error: Exception) -> None:
        with self.lock:
            for check, (graph, _, call), _ in self.deferred.close():
                self.fail(graph, [check], error, call)

    def _conclude(
        self, check: str, subject: Subject, fact: Deferred, answer: Answer
    ) -> list[Entry]:
        graph, _, call = subject
        if call.arguments is not None and not call.arguments.is_intact:
            call.release()
        return self._enter(check, graph, fact.conclude(subject, answer()), call)

    def notes(self) -> list[str]:
        return self.coverage.notes() + [
            f"The {check} check of graph {subject.graph.number} is still running on the host."
            for check, subject, _ in self.deferred.owners()
        ]

    # ---- Entering results ----

    def note(self, what: str, error: Exception) -> None:
        with self.lock:
            self.ledger.note(f"{what}: {describe_failure(error)}")

    def fail(
        self, graph: Recording, checks: Sequence[str], error: Exception, call: Call | None = None
    ) -> None:
        with self.lock:
            for check in checks:
                graph.trace_is_unfinished |= check == "trace" and not does_not_apply(error)
                if check == "backward" and call is not None and call.layer.entered:
                    gradients = graph.gradients(call.labels)
                    self.ledger.cover(graph.number, gradients, status_after(error))
                if not isinstance(error, ObstacleError):
                    self.policy.failed(graph, check, error)
                if check in self.policy.checks:
                    # Not by way of `_enter`, which may be what has failed.
                    fact = fact_of(error, _part_of(check, call))
                    self.ledger.enter_fact(fact, check=check, graph=graph.number)

    def on_misuse(self, graph: Recording, call: Call, cause: Entry) -> None:
        """Where nothing compares whole steps, the harm is not known, and so this is a warning."""
        graph.misuse = cause
        if self.policy.watches:
            comparison = Comparison(dtype_code(torch.float32))
            label = Label(f"the result of {cause['module'] or 'a module'}", "output")
            comparison.declare(
                comparison.add(label, torch.float32, ()), "its hook is not run", Verdict.WARN
            )
            with self.lock:
                news = self._enter("forward", graph, [Judged(comparison, call.step, cause)], call)
            self._tell(graph, call, news)

    def enter_gradients(self, graph: Recording, layer: Layer, status: CoverageStatus) -> None:
        if "backward" in self.policy.checks:
            with self.lock:
                self.coverage.enter(self.ledger, graph, layer, status)

    def cover_graphs(self) -> None:
        if "backward" in self.policy.checks:
            with self.lock:
                self.coverage.close(self.ledger)

    def enter(self, check: str, facts: Iterable[Fact]) -> list[Entry]:
        """For a check that has no graph."""
        with self.lock:
            return self._enter(check, None, facts)

    def _enter(
        self, check: str, graph: Recording | None, facts: Iterable[Fact], call: Call | None = None
    ) -> list[Entry]:
        """Returns the findings that are new, and the hazards that have begun to grow."""
        place: Entry = {"check": check, "graph": graph.number if graph else None}
        step, news = call.optimizer_step if call else self.optimizer_step(), []
        for fact in facts:
            if isinstance(fact, Judged):
                # A check that has no graph counts in the optimizer's steps already.
                own = step if call else fact.step
                keys: Entry = fact._asdict() | place | {"check": fact.check or check}
                keys |= {"optimizer_step": own} if fact.optimizer_step is None else {}
                news += self.ledger.enter(**keys)
            elif isinstance(fact, Deferred):
                assert graph is not None and call is not None
                self._defer(check, graph, call, fact)
            else:
                layer = _part_of(check, call)
                news += self.ledger.enter_fact(fact, **place, optimizer_step=step, layer=layer)
        return news
