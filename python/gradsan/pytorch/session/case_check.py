"""Runs the checks on a program, and makes the report."""

import collections
import contextlib
from collections.abc import Collection, Iterator

import torch

from gradsan.base.errors import ObstacleError
from gradsan.base.observer import Observer, Probing
from gradsan.core.conclusions import cut_short
from gradsan.core.judge import CoverageStatus, Ledger
from gradsan.core.memory import trim_store
from gradsan.core.native import Entry
from gradsan.pytorch.checks.eager import CompiledSteps, only_compiled_raised
from gradsan.pytorch.checks.eager_verdict import narrowest_dtype
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.checks.table import AT_MOMENT, CHECKS
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.internals.graphs import is_functional_transform
from gradsan.pytorch.internals.interception import Subscriber, graphs_captured, intercepting
from gradsan.pytorch.kernels.export import Reproducible
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.program.schedule import steps_to_cover
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.own_kernels import OwnKernels
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.self_test import enter_self_test
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.machine import environment, note_if_untested

# The second call may compile again, with a size or a float made dynamic, and the third is the first
# to reuse that graph. It is also the first that CUDA graphs replay.
STEPS = 3
ALL_CHECKS = (*CHECKS, "kernel")

_WHY_NO_GRAPH = (
    "No graph was compiled: Dynamo ran the whole program eagerly.",
    "The backend does not go through AOTAutograd, so there is no compiled gradient to check.",
)
_RAN_AS_IT_IS = (
    "The program calls compiled code itself, so it ran as it is. To compile it as a whole, give "
    'keywords for torch.compile, such as {"backend": "inductor"}.'
)


class CheckedCase:
    """One variant of a program under the checks."""

    def __init__(self, checker: "CaseChecker", variant: Variant, ledger: Ledger) -> None:
        self.checker = checker
        self.program = checker.program
        self.variant = variant
        self.ledger = ledger
        self.graphs: list[Recording] = []
        self.faulty_kernels: dict[str, Reproducible] = {}
        self.first_step: Results = {}  # of the compiled program, if the checker keeps it

    def report(self) -> Entry:
        return self.ledger.report() | {
            "environment": environment(self.program.device, self.program.seed)
        }

    def run(self, checks: Collection[str], *, as_shipped: bool, first_graph: int) -> None:
        reference, observer = self.checker.reference, self.checker.observer
        policy = Policy(self.program.leaves.name_of, [name for name in checks if name in CHECKS])
        session, self.graphs = Session(self.ledger, policy, first_graph), policy.graphs
        first: Results | None = {} if self.checker.keeps_first_step else None
        steps = CompiledSteps(reference, self.variant, self.graphs, observer, as_shipped, first)
        observer.progress("compiling and checking each graph", compiled=True)
        note_if_untested(self.ledger, self.program.device)
        captured = graphs_captured()
        passive = OwnKernels(self.checker.trusted, self.program.leaves.name_of)
        session.optimizer_step = lambda: steps.step
        self.ledger.steps_seen(reference.count)
        try:
            with listening(session), caches_off(), passive.replayed():
                steps.recorded = steps.take(self.variant)
        except ObstacleError as error:
            self.ledger.mark_inconclusive(only_compiled_raised(error))
        policy.moments = set()  # Later calls of the graphs go unchecked.
        session.optimizer_step = lambda: 0  # A case's kernels count as those of its first step.
        if "kernel" in checks:
            session.enter("kernel", self.checker.kernels.facts)
            session.enter("kernel", passive.failures)
            session.enter("operator", passive.of_operators)
            self.faulty_kernels = passive.faulty | self.checker.kernels.faulty
            if steps.recorded and (names := passive.tracker.under_dynamo - {*self.faulty_kernels}):
                self._check_under_dynamo(session, steps, names)
        session.cover_graphs()
        for note in session.coverage.notes():
            self.ledger.note(note)
        self.ledger.cover(None, reference.gradients, CoverageStatus.TRUSTED)
        self._cover_graphs(graphs_captured() - captured)
        self._publish()
        if session.waiting and steps.recorded:
            observer.progress("checking the traced graphs in float64", compiled=True)
            self.program.state.restore()
            session.check_waiting()
            self._publish()
        session.check_steps(steps)
        self.first_step = steps.first or {}
        enter_self_test(self.ledger)

    def _check_under_dynamo(self, session: Session, steps: CompiledSteps, names: set[str]) -> None:
        """These kernels are in no graph, but Dynamo compiles their forward by itself."""
        kernels = OwnKernels(self.checker.trusted)
        kernels.tracker.wants = lambda kernel, compiler: compiler and kernel.name in names
        with kernels.replayed():
            collections.deque(steps.rerun(lambda: None), 0)
        session.enter("kernel", kernels.facts)
        self.faulty_kernels |= kernels.faulty

    def precision(self) -> torch.dtype:
        return narrowest_dtype(self.program, self.graphs)

    def _publish(self) -> None:
        self.checker.observer.publish(cut_short(self.report(), "The checks did not finish."))

    def _cover_graphs(self, captured: int) -> None:
        if not any(graph.calls for graph in self.graphs):
            # Dynamo runs a function eagerly if the backend has given up on its graph.
            if not captured and self.checker.kernels.has_judged:
                self.ledger.note(_WHY_NO_GRAPH[0])
            elif self.graphs or not captured or not self.variant.backend:
                self.ledger.mark_inconclusive(_WHY_NO_GRAPH[bool(captured) and not self.graphs])
            for name in (name for name in CHECKS if name not in AT_MOMENT["steps"]):
                self.ledger.skip(name, None, "no graph was compiled")
        elif self.program.compiler.calls_compiled_code(self.variant):
            self.ledger.note(_RAN_AS_IT_IS)
        nodes = (node for graph in self.graphs for node in graph.program.graph.nodes)
        differentiates = any(map(is_functional_transform, nodes))
        differentiates |= any(graph.backward_calls for graph in self.graphs)
        if not self.checker.reference.gradients and not differentiates:
            self.ledger.mark_inconclusive(
                "The program has no gradients: no output depends on a tensor that requires one."
            )


class CaseChecker:
    """Checks variants of one program against one eager reference. Use it as a context."""

    keeps_first_step = False

    def __init__(
        self,
        program: Program,
        subject: str,
        observer: Observer | None = None,
        trusted: Collection[str] = (),
    ) -> None:
        self.trusted = trusted
        self.program = program
        self.subject = subject
        self.observer = observer or Observer()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "CaseChecker":
        with contextlib.ExitStack() as stack:
            stack.callback(trim_store, wholly=True)
            stack.enter_context(self.program.preserved())
            self.observer.progress("running the program eagerly")
            self.kernels = OwnKernels(self.trusted)
            # A watch around this hears nothing of it.
            stack.enter_context(intercepting(Subscriber(events=lambda: None)))
            with self.kernels.replayed():
                self.reference = EagerReference(self.program, STEPS)
                count = self.reference.count
                if count == STEPS:
                    count = max(STEPS, steps_to_cover(self.program, STEPS))
            # Running a kernel again may have changed the later steps.
            if count > STEPS or self.kernels.tracker.has_rerun:
                self.reference = EagerReference(self.program, count)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def check_variant(
        self,
        variant: Variant | None = None,
        checks: Collection[str] = ALL_CHECKS,
        *,
        as_shipped: bool = True,
        ledger: Ledger | None = None,
        first_graph: int = 0,
    ) -> CheckedCase:
        """Runs the checks. `as_shipped` adds a compile with the caches on, for stale entries."""
        checked = CheckedCase(self, variant or Variant(), ledger or Ledger("check", self.subject))
        checked.run(checks, as_shipped=as_shipped, first_graph=first_graph)
        return checked

    @contextlib.contextmanager
    def probing(self, message: str) -> Iterator[None]:
        """Checks in this context publish nothing, and show `message` as progress."""
        observer = self.observer
        self.observer = Probing(observer, message)
        try:
            yield
        finally:
            self.observer = observer
