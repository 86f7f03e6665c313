"""Runs the four checks on a program, and makes the report."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gradsan._conclusions import cut_short
from gradsan._graph import Kind
from gradsan._judge import Entry, Ledger
from gradsan._memory import trim_store
from gradsan._observer import Observer, Probing, Unobserved
from gradsan._shield import describe_failure
from gradsan.pytorch.caches import caches_are_empty, caches_off, caches_read_only
from gradsan.pytorch.difference import Difference
from gradsan.pytorch.eager import EagerReference
from gradsan.pytorch.eager_verdict import EagerVerdict, narrowest_dtype
from gradsan.pytorch.hooks import unobserved
from gradsan.pytorch.machine import environment, refuse_missing_compiler
from gradsan.pytorch.program import Program, Results, Variant
from gradsan.pytorch.recorder import listening
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.session import GRAPH_CHECKS, Policy, Session

ALL_CHECKS = (*GRAPH_CHECKS, "eager")

# The second call may compile again, with a size or a float made dynamic, and the third is the first
# to reuse that graph. It is also the first that CUDA graphs replay.
STEPS = 3

_WHY_NO_GRAPH = (
    "No graph was compiled: Dynamo ran the whole program eagerly.",
    "The backend does not go through AOTAutograd, so there is no compiled gradient to check.",
)
_FALLBACK_RANDOM = (
    "The program is random, so the eager check ran on a second compile with fallback_random=True. "
    "The other checks ran on the program as it is. Entries that the graph caches already hold "
    "do not apply to that compile, so they were not checked."
)
_DROPOUT_IN_ATTENTION = "dropout inside an attention kernel cannot be aligned with eager's"
_STALE_CACHE = {
    "mechanism": "stale-cache",
    "stage": "aot-autograd",
    "message": "The step is right with the graph caches off and wrong with them on: a cached graph "
    "is reused where it does not apply.",
}
_RAN_AS_IT_IS = (
    "The program calls compiled code itself, so it ran as it is. To compile it as a whole, give "
    'keywords for torch.compile, such as {"backend": "inductor"}.'
)


class Examination:
    """One variant of a program under the checks."""

    def __init__(self, examiner: "Examiner", variant: Variant, ledger: Ledger) -> None:
        self.examiner = examiner
        self.program = examiner.program
        self.variant = variant
        self.ledger = ledger
        self.graphs: list[Recording] = []
        self.first_step: Results = {}  # of the compiled program, if the examiner keeps it
        self._latest: tuple[Variant, Callable[..., Any]] = (variant, self.program.eager)

    def report(self) -> Entry:
        return self.ledger.report() | {
            "environment": environment(self.program.device, self.program.seed)
        }

    def run(self, checks: Sequence[str], *, as_shipped: bool, first_graph: int) -> None:
        reference, observer = self.examiner.reference, self.examiner.observer
        policy = Policy(self.program.name_of, checks)
        session, self.graphs = Session(self.ledger, policy, first_graph), policy.graphs
        observer.progress("compiling and checking each graph", compiled=True)
        captured = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        with listening(session), caches_off():
            recorded = self._compiled_steps(self.variant)
        captured = torch._dynamo.utils.counters["stats"]["unique_graphs"] - captured
        policy.checks = ()  # Later calls of the graphs go unchecked.
        if "backward" in checks:
            session.account_for_graphs()
        self._account_for_graphs(captured)
        self._publish()
        if "trace" in checks and recorded:
            observer.progress("checking the traced graphs in float64", compiled=True)
            self.program.state.restore()
            session.check_waiting()
            self._publish()
        if "eager" not in checks:
            return
        if not recorded:
            self._skip_eager("the compiled program did not finish")
        elif reference.is_random:
            self._check_aligned(as_shipped=as_shipped)
        else:
            self._check_steps(recorded, as_shipped=as_shipped)

    def precision(self) -> torch.dtype:
        return narrowest_dtype(self.program, self.graphs)

    def _publish(self) -> None:
        self.examiner.observer.publish(cut_short(self.report(), "The checks did not finish."))

    def _skip_eager(self, reason: str) -> None:
        self.ledger.check("eager", None, ran=False, reason=reason)

    def _compiled_steps(self, variant: Variant, *, is_users: bool = True) -> list[Difference]:
        """Compiles anew and compares each step with eager's. Empty if the program raised."""
        reference = self.examiner.reference
        differences = []
        try:
            with variant.settings():
                compiled = self.program.compile(variant)
                self._latest = (variant, compiled)
                steps = self.program.steps(compiled, reference.count)
                for step, results in enumerate(steps):
                    differences.append(Difference(step, results, reference.results(step)))
                    if step == 0 and self.examiner.keeps_first_step:
                        self.first_step = {
                            k: v if v is None else v.clone() for k, v in results.items()
                        }
        except Exception as error:
            refuse_missing_compiler(error)
            if is_users:
                self.ledger.doubt(f"Only the compiled program raised: {describe_failure(error)}")
            else:
                self._skip_eager(describe_failure(error))
            return []
        return differences

    def _account_for_graphs(self, captured: int) -> None:
        if not self.graphs:
            if not captured or not self.variant.backend:
                self.ledger.doubt(_WHY_NO_GRAPH[bool(captured)])
            for check in GRAPH_CHECKS:
                self.ledger.check(check, None, ran=False, reason="no graph was compiled")
        elif self.program.calls_compiled_code(self.variant):
            self.ledger.note(_RAN_AS_IT_IS)
        nodes = (node for graph in self.graphs for node in graph.program.graph.nodes)
        differentiates = any(map(is_functional_transform, nodes))
        differentiates |= any(graph.backward_calls for graph in self.graphs)
        if not self.examiner.reference.has_gradients and not differentiates:
            self.ledger.doubt(
                "The program has no gradients: no output depends on a tensor that requires one."
            )

    def _judge(self, differences: Sequence[Difference]) -> EagerVerdict:
        self.examiner.observer.progress("comparing with eager mode and float64")
        return EagerVerdict(differences, self.examiner.reference, self.graphs, self._rerun)

    def _rerun(self, prepare: Callable[[], None]) -> Iterator[Results]:
        """The steps of the latest compile again."""
        variant, compiled = self._latest
        steps = self.program.steps(compiled, self.examiner.reference.count, prepare)
        for _ in range(self.examiner.reference.count):
            with variant.settings(), caches_off(), unobserved():
                results = next(steps)
            yield results

    def _check_steps(self, recorded: Sequence[Difference], *, as_shipped: bool) -> None:
        verdict = self._judge(recorded)
        verdict.enter(self.ledger)
        could_hit_cache = len(self.graphs) > 1 or not caches_are_empty()
        if as_shipped and could_hit_cache and not verdict.is_wrong:
            self.examiner.observer.progress(
                "compiling again as shipped, with the caches", compiled=True
            )
            with caches_read_only(), unobserved():
                shipped = self._compiled_steps(self.variant)
            self._judge(shipped).enter(self.ledger, _STALE_CACHE)

    def _check_aligned(self, *, as_shipped: bool) -> None:
        """Random numbers must be eager's, which takes another compile."""
        if self._draws_in_attention():
            self._skip_eager(_DROPOUT_IN_ATTENTION)
            return
        # Only one graph can leave a stale entry for another, since these options are in its key.
        cached = as_shipped and len(self.graphs) > 1
        verdict, cause = self._judge_aligned(caches_read_only() if cached else caches_off()), None
        if verdict and verdict.is_wrong and cached:
            uncached = self._judge_aligned(caches_off())
            cause = _STALE_CACHE if uncached and not uncached.is_wrong else None
        if verdict:
            self.ledger.note(_FALLBACK_RANDOM)
            verdict.enter(self.ledger, cause)

    def _judge_aligned(self, caches: contextlib.AbstractContextManager[Any]) -> EagerVerdict | None:
        reference = self.examiner.reference
        self.examiner.observer.progress(
            "compiling again with eager's random numbers", compiled=True
        )
        # The aligned kernels read their numbers back, which no CUDA graph can capture.
        options = {**self.variant.options, "fallback_random": True, "triton.cudagraphs": False}
        variant = dataclasses.replace(self.variant, options=options)
        with caches, unobserved(), reference.aligning() as draws:
            aligned = self._compiled_steps(variant, is_users=False)
        if aligned and not reference.draws <= draws.log:
            self._skip_eager(
                "the compiled program's random numbers could not be aligned with eager's"
            )
            return None
        return self._judge(aligned) if aligned else None

    def _draws_in_attention(self) -> bool:
        nodes = (node for graph in self.graphs if graph.joint for node in graph.joint.nodes)
        return any(
            node.kind == Kind.RANDOM and "attention" in f"{node.op} {node.args[:1]}"
            for node in nodes
        )


def is_functional_transform(node: torch.fx.Node) -> bool:
    """Whether the node belongs to torch.func, whose graphs return derivatives as outputs."""
    return node.op == "call_function" and any(
        part in str(node.target) for part in ("_increment_nesting", "_make_dual")
    )


class Examiner:
    """Examines variants of one program against one eager reference. Use it as a context."""

    keeps_first_step = False

    def __init__(self, program: Program, subject: str, observer: Observer | None = None) -> None:
        self.program = program
        self.subject = subject
        self.observer: Observer = observer or Unobserved()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Examiner":
        with contextlib.ExitStack() as stack:
            stack.callback(trim_store, wholly=True)
            stack.enter_context(self.program.preserved())
            self.observer.progress("running the program eagerly")
            self.reference = EagerReference(self.program, STEPS)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def examine(
        self,
        variant: Variant | None = None,
        checks: Sequence[str] = ALL_CHECKS,
        *,
        as_shipped: bool = True,
        ledger: Ledger | None = None,
        first_graph: int = 0,
    ) -> Examination:
        """Runs the checks. `as_shipped` adds a compile with the caches on, for stale entries."""
        examination = Examination(
            self, variant or Variant(), ledger or Ledger("check", self.subject)
        )
        examination.run(checks, as_shipped=as_shipped, first_graph=first_graph)
        return examination

    @contextlib.contextmanager
    def probing(self, message: str) -> Iterator[None]:
        """Examinations in this context publish nothing, and show `message` as progress."""
        observer = self.observer
        self.observer = Probing(observer, message)
        try:
            yield
        finally:
            self.observer = observer
