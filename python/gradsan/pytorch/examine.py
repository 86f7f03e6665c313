"""Runs the four checks on a program, and makes the report."""

import contextlib
import dataclasses
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from gradsan._graph import Kind
from gradsan._judge import Entry, Label, Ledger, Trial, Verdict
from gradsan._stats import dtype_code
from gradsan.pytorch.blame import guess_cause
from gradsan.pytorch.caches import caches_are_empty, caches_off, caches_read_only
from gradsan.pytorch.eager import (
    Difference,
    EagerReference,
    has_round_trip,
    judge_against_eager,
    judge_casts,
)
from gradsan.pytorch.hooks import unobserved
from gradsan.pytorch.monitor import GRAPH_CHECKS, Monitor, describe_failure
from gradsan.pytorch.program import Program, Results, Variant
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.replay import precision_of
from gradsan.pytorch.stance import ambient_modes
from gradsan.pytorch.stats import comparable
from gradsan.pytorch.tensors import duplicate

ALL_CHECKS = (*GRAPH_CHECKS, "eager")
_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
# With a floor this wide, even a gradient of the wrong sign is no fault.
_POWERLESS_FLOOR = 0.2


class Observer(Protocol):
    """Hears how far an examination has come. A worker's Job is one."""

    def progress(self, message: str, *, compiled: bool = False) -> None: ...

    def publish(self, report: dict[str, Any]) -> None: ...


class Unobserved:
    def progress(self, message: str, *, compiled: bool = False) -> None:
        pass

    def publish(self, report: dict[str, Any]) -> None:
        pass


class NoCompilerError(RuntimeError):
    """Inductor found no C or C++ compiler."""


def environment(device: torch.device, seed: int | None = None) -> Entry:
    on_gpu = device.type == "cuda"
    return {
        "torch": str(torch.__version__),
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "cuda": torch.version.cuda if on_gpu else None,
        "python": platform.python_version(),
        "seed": seed,
    }


class _DeferringMonitor(Monitor):
    """Keeps each graph's first arguments, to run `trace` when the real steps are over."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._first_calls: list[tuple[Recording, list[Any], Any, list[Label]]] = []

    def is_due(self, graph: Recording, args: Sequence[Any]) -> bool:
        if graph.calls == 0 and "trace" in self.checks:
            ambient = ambient_modes()
            with self.attempt(graph, "trace"):
                self._first_calls.append((graph, _kept(args), ambient, graph.labels(args)))
        return True

    def check_traces(self) -> None:
        while self._first_calls:
            graph, args, ambient, labels = self._first_calls.pop(0)
            with ambient():
                graph.check_trace(args, labels)


def _kept(args: Sequence[Any]) -> list[Any]:
    """Copies of intermediates, which may be overwritten. Leaves are restored before use."""
    copies: dict[int, Tensor] = {}
    for arg in args:
        if comparable(arg) and not arg.is_leaf and id(arg) not in copies:
            with torch.enable_grad():
                copies[id(arg)] = duplicate(arg).requires_grad_().view_as(arg)
    return [copies.get(id(arg), arg) for arg in args]


class Examination:
    """One variant of a program under the checks."""

    def __init__(self, examiner: "Examiner", variant: Variant, ledger: Ledger) -> None:
        self.examiner = examiner
        self.program = examiner.program
        self.variant = variant
        self.ledger = ledger
        self.graphs: list[Recording] = []
        self.first_step: Results = {}  # of the compiled program, if the examiner keeps it

    def report(self) -> Entry:
        return self.ledger.report() | {
            "environment": environment(self.program.device, self.program.seed)
        }

    def run(self, checks: Sequence[str], *, as_shipped: bool, first_graph: int) -> None:
        reference, observer = self.examiner.reference, self.examiner.observer
        monitor = _DeferringMonitor(self.ledger, self.program.name_of, checks, first_graph)
        self.graphs = monitor.graphs
        observer.progress("compiling and checking each graph", compiled=True)
        captured = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        with monitor.listening(), caches_off():
            recorded = self._compiled_steps(self.variant)
        captured = torch._dynamo.utils.counters["stats"]["unique_graphs"] - captured
        self._account_for_graphs(checks, captured)
        self._publish()
        if "trace" in checks and recorded:
            observer.progress("checking the traced graphs in float64", compiled=True)
            self.program.state.restore()
            monitor.check_traces()
            self._publish()
        if "eager" in checks and recorded and reference.is_random:
            self._check_aligned()
        elif "eager" in checks and recorded:
            if not self._check_eager(recorded) and as_shipped:
                self._check_shipped()
        elif "eager" in checks:
            self.ledger.check(
                "eager", None, ran=False, reason="the compiled program did not finish"
            )

    def _publish(self) -> None:
        report = self.report()
        if report["verdict"] != "fault":
            report |= {"verdict": "inconclusive", "reason": "The checks did not finish."}
        self.examiner.observer.publish(report | {"complete": False})

    def _compiled_steps(self, variant: Variant, *, is_users: bool = True) -> list[Difference]:
        """Compiles anew and compares each step with eager's. Empty if the program raised."""
        reference = self.examiner.reference
        differences = []
        try:
            with variant.settings():
                steps = self.program.steps(self.program.compile(variant), reference.count)
                for step, results in enumerate(steps):
                    differences.append(Difference(step, results, reference.results(step)))
                    if step == 0 and self.examiner.keeps_first_step:
                        self.first_step = {
                            k: v if v is None else v.clone() for k, v in results.items()
                        }
        except Exception as error:
            _refuse_missing_compiler(error)
            if is_users:
                self.ledger.doubt(f"Only the compiled program raised: {describe_failure(error)}")
            else:
                self.ledger.check("eager", None, ran=False, reason=describe_failure(error))
            return []
        return differences

    def _account_for_graphs(self, checks: Sequence[str], captured: int) -> None:
        if not self.graphs:
            if not captured or not self.variant.backend:
                self.ledger.doubt(_WHY_NO_GRAPH[bool(captured)])
            for check in GRAPH_CHECKS:
                self.ledger.check(check, None, ran=False, reason="no graph was compiled")
        for graph in self.graphs:
            if "backward" not in checks or not graph.trains or graph.backward_checks:
                continue
            if graph.backward_calls or torch._dynamo.config.compiled_autograd:
                graph.skip("backward", "its backward pass ran where it could not be recorded")
            else:
                self.ledger.check(
                    "backward", graph.number, ran=False, reason="no gradient flows through it"
                )
        nodes = (node for graph in self.graphs for node in graph.program.graph.nodes)
        differentiates = any(map(is_functional_transform, nodes))
        if not self.examiner.reference.has_gradients and not differentiates:
            self.ledger.doubt(
                "The program has no gradients: no output depends on a tensor that requires one."
            )

    def _check_shipped(self) -> None:
        if len(self.graphs) < 2 and caches_are_empty():
            return  # no lookup could hit
        self.examiner.observer.progress(
            "compiling again as shipped, with the caches", compiled=True
        )
        with caches_read_only(), unobserved():
            shipped = self._compiled_steps(self.variant)
        self._check_eager(shipped, _STALE_CACHE)

    def _check_aligned(self) -> None:
        """Random numbers must be eager's, which takes another compile."""
        reference = self.examiner.reference
        if self._draws_in_attention():
            self.ledger.check("eager", None, ran=False, reason=_DROPOUT_IN_ATTENTION)
            return
        self.examiner.observer.progress(
            "compiling again with eager's random numbers", compiled=True
        )
        # The aligned kernels read their numbers back, which no CUDA graph can capture.
        options = {**self.variant.options, "fallback_random": True, "triton.cudagraphs": False}
        variant = dataclasses.replace(self.variant, options=options)
        with caches_off(), unobserved(), reference.aligning() as draws:
            aligned = self._compiled_steps(variant, is_users=False)
        if aligned and not reference.draws <= draws.log:
            reason = "the compiled program's random numbers could not be aligned with eager's"
            self.ledger.check("eager", None, ran=False, reason=reason)
        elif aligned:
            self.ledger.note(_FALLBACK_RANDOM)
            self._check_eager(aligned)

    def _draws_in_attention(self) -> bool:
        nodes = (node for graph in self.graphs if graph.joint for node in graph.joint.nodes)
        return any(
            node.kind == Kind.RANDOM and "attention" in f"{node.op} {node.args[:1]}"
            for node in nodes
        )

    def precision(self) -> torch.dtype:
        device = self.program.device.type
        codes = {precision_of(graph.joint, device) for graph in self.graphs if graph.joint}
        codes.add(dtype_code(self.program.narrowest))
        float8 = codes - set(map(dtype_code, _DTYPES))
        return next(dtype for dtype in _DTYPES if float8 or dtype_code(dtype) in codes)

    def _check_eager(self, differences: Sequence[Difference], cause: Entry | None = None) -> bool:
        """Enters the steps' trials, and says whether anything was wrong."""
        reference, precision = self.examiner.reference, self.precision()
        self.examiner.observer.progress("comparing with eager mode and float64")
        rounds_on_purpose = any(has_round_trip(graph.program) for graph in self.graphs)
        wrong = False
        for difference in differences:
            trial = judge_against_eager(difference, [reference], precision)
            self.ledger.check("eager", None, ran=True, reason=self._eager_caveat(difference, trial))
            context: Entry = {"step": difference.step}
            if trial.judge().is_wrong:
                context["cause"], wrong = cause or self._blame(trial), True
            elif rounds_on_purpose and (casts := judge_casts(difference, reference, precision)):
                skipped = self._blame(casts) | _SKIPPED_CAST
                self.ledger.enter(
                    casts, "eager", "eager mode", warn_only=True, cause=skipped, **context
                )
                wrong = True
            self.ledger.enter(trial, "eager", "eager mode", **context)
        return wrong

    def _eager_caveat(self, difference: Difference, trial: Trial) -> str | None:
        gradients = [
            place for place, label in enumerate(trial.labels) if label["kind"] == "gradient"
        ]
        noisy = sum(trial.floor(place) >= _POWERLESS_FLOOR for place in gradients)
        if difference.left_out:
            return f"it left out tensor subclasses: {', '.join(difference.left_out[:3])}"
        if 2 * noisy > len(gradients):
            return f"rounding leaves it no power on {noisy} of {len(gradients)} gradients"
        obstacle = self.examiner.reference.float64_obstacle
        return (
            obstacle and f"its floor comes from moved inputs alone, as float64 failed: {obstacle}"
        )

    def _blame(self, trial: Trial) -> Entry:
        """Blames the graph with the most telling hazard, or the first with a wrong gradient."""
        wrong = {
            label["name"]: verdict.is_wrong
            for label, verdict in zip(trial.labels, trial.verdicts, strict=True)
            if verdict != Verdict.UNSEEN
        }
        causes = []
        for graph in self.graphs:
            if graph.joint is not None:
                seen = {
                    node: wrong[name]
                    for name, node in graph.gradient_nodes.items()
                    if name in wrong
                }
                if not any(seen.values()):
                    outputs = graph.joint.backward_outputs or graph.joint.forward_outputs
                    seen = {node: True for node in outputs if node is not None and node not in seen}
                causes.append(graph.blame("eager", seen))
        causes.append(guess_cause("eager", None, {}, {})[0])
        return min(causes, key=lambda cause: (not cause.get("mechanism"), not cause.get("file")))


_WHY_NO_GRAPH = (
    "No graph was compiled: Dynamo ran the whole program eagerly.",
    "The backend does not go through AOTAutograd, so there is no compiled gradient to check.",
)
_FALLBACK_RANDOM = (
    "The program is random, so the eager check ran on a second compile with fallback_random=True. "
    "The other checks ran on the program as it is. Stale cache entries were not looked for."
)
_DROPOUT_IN_ATTENTION = "dropout inside an attention kernel cannot be aligned with eager's"
_STALE_CACHE = {
    "mechanism": "stale-cache",
    "stage": "aot-autograd",
    "message": "The step is right with the graph caches off and wrong with them on: a cached graph "
    "is reused where it does not apply.",
}
_SKIPPED_CAST = {
    "mechanism": "skipped-cast",
    "message": "The program rounds a value with an explicit cast, and the result depends on that. "
    "The compiled step skips the rounding.",
}


def is_functional_transform(node: torch.fx.Node) -> bool:
    """Whether the node belongs to torch.func, whose graphs return derivatives as outputs."""
    return node.op == "call_function" and any(
        part in str(node.target) for part in ("_increment_nesting", "_make_dual")
    )


def _refuse_missing_compiler(error: Exception) -> None:
    text = str(error)
    if "No working C++ compiler" in text or "Failed to find C compiler" in text:
        raise NoCompilerError(
            "Inductor found no working C++ compiler. Install g++ or clang++, or name one in CXX "
            "(on a GPU, Triton also needs a C compiler, in CC)."
        ) from None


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
            stack.enter_context(self.program.preserved())
            self.observer.progress("running the program eagerly")
            self.reference = EagerReference(self.program, _steps_needed(self.program))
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
        self.observer = _Probing(observer.progress, message)
        try:
            yield
        finally:
            self.observer = observer


class _Probing(Unobserved):
    def __init__(self, progress: Callable[..., None], message: str) -> None:
        self._progress, self._message = progress, message

    def progress(self, message: str, *, compiled: bool = False) -> None:
        self._progress(self._message, compiled=True)


def _steps_needed(program: Program) -> int:
    """A first call and a later one. CUDA graphs are replayed only from the third."""
    unknown_mode = program.compiles_itself(Variant()) and program.device.type == "cuda"
    return 3 if unknown_mode or program.uses_cuda_graphs(Variant()) else 2
