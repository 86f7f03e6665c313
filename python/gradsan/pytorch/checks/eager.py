"""The `eager` check: whole steps, compiled and eager, scaled by eager's distance from float64."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torch.nn.functional import scaled_dot_product_attention

from gradsan.base.errors import ObstacleError, describe_failure
from gradsan.base.observer import Observer
from gradsan.core.graph import Kind
from gradsan.core.judge import CoverageStatus
from gradsan.pytorch.checks.eager_verdict import EagerVerdict
from gradsan.pytorch.checks.facts import Fact, Note
from gradsan.pytorch.checks.failures import UnfinishedError, does_not_apply, status_after
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.internals.caches import (
    cache_hits,
    caches_are_empty,
    caches_off,
    caches_read_only,
)
from gradsan.pytorch.internals.interception import unobserved
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.tensors.machine import refuse_missing_compiler
from gradsan.reports.causes import STALE_CACHE

_FALLBACK_RANDOM = (
    "The program is random, so the eager check ran on a second compile with fallback_random=True. "
    "The other checks ran on the program as it is."
)
_PLAIN_ATTENTION = " Its attention has dropout, and so ran in plain operations on both sides."


@dataclasses.dataclass
class CompiledSteps:
    """One variant's steps beside eager's. `as_shipped` adds a compile with the caches on."""

    reference: EagerReference
    variant: Variant
    graphs: list[Recording]  # of the recorded compile
    observer: Observer
    as_shipped: bool
    first: Results | None  # a copy of the latest compile's first step, unless this is None
    recorded: list[Difference] = dataclasses.field(default_factory=list)
    step: int = 0  # that `take` is at

    def take(self, variant: Variant) -> list[Difference]:
        """Compiles anew, and compares each step. Raises ObstacleError if the program raises."""
        program, differences = self.reference.program, []
        self.step = 0
        try:
            with variant.settings():
                self._latest = (variant, program.compiler.compile(variant))
                for step, now in enumerate(program.steps(self._latest[1], self.reference.count)):
                    differences.append(Difference(now, self.reference.results(step)))
                    if step == 0 and self.first is not None:
                        self.first = {k: v if v is None else v.clone() for k, v in now.items()}
                    self.step = step + 1
        except Exception as error:
            refuse_missing_compiler(error)
            if does_not_apply(error):
                raise
            raise UnfinishedError(describe_failure(error), status_after(error)) from None
        return differences

    def judge(self, differences: list[Difference]) -> EagerVerdict:
        self.observer.progress("comparing with eager mode and float64")
        return EagerVerdict(differences, self.reference, self.graphs, self.rerun)

    def rerun(self, prepare: Callable[[], None]) -> Iterator[Results]:
        """The steps of the latest compile again."""
        variant, compiled = self._latest
        steps = self.reference.program.steps(compiled, self.reference.count, prepare)
        for _ in range(self.reference.count):
            with variant.settings(), caches_off(), unobserved():
                results = next(steps)
            yield results


def only_compiled_raised(error: ObstacleError) -> str:
    return f"Only the compiled program raised: {error}"


def check_eager(steps: CompiledSteps) -> Iterator[Fact]:
    if not steps.recorded:
        raise ObstacleError("the compiled program did not finish")
    if any(graph.eager_is_wrong for graph in steps.graphs):
        raise ObstacleError("one of eager mode's operators is wrong")
    return _check_aligned(steps) if steps.reference.is_random else _check_plain(steps)


def _check_plain(steps: CompiledSteps) -> Iterator[Fact]:
    verdict = steps.judge(steps.recorded)
    yield from verdict.facts(recorded=True)
    could_hit_cache = len(steps.graphs) > 1 or not caches_are_empty()
    if steps.as_shipped and could_hit_cache and not verdict.is_wrong:
        steps.observer.progress("compiling again, with your graph caches", compiled=True)
        try:
            with caches_read_only(), unobserved():
                shipped = steps.take(steps.variant)
        except ObstacleError as error:
            yield Note(only_compiled_raised(error), blocks_pass=True)
        else:
            yield from steps.judge(shipped).facts(STALE_CACHE)


def _may_draw_in_a_fused_kernel(graph: Recording) -> bool:
    """Eager mode may choose such a kernel for attention where the compiler did not."""
    nodes = graph.joint.nodes if graph.joint else ()
    calls = graph.program.graph.find_nodes(op="call_function", target=scaled_dot_product_attention)
    drops = any(call.kwargs.get("dropout_p") or any(call.args[4:5]) for call in calls)
    return (drops and any(n.device and n.device.type != "cpu" for n in nodes)) or any(
        n.kind == Kind.RANDOM and "attention" in f"{n.op} {n.args[:1]}" for n in nodes
    )


def _check_aligned(steps: CompiledSteps) -> Iterator[Fact]:
    """Random numbers must be eager's, which takes another compile."""
    if any(map(_may_draw_in_a_fused_kernel, steps.graphs)):
        steps.reference = steps.reference.with_plain_attention
    # Only one graph can leave a stale entry for another, since these options are in its key.
    cached = steps.as_shipped and len(steps.graphs) > 1
    verdict, cause = _judge_aligned(steps, caches_read_only() if cached else caches_off()), None
    if verdict.is_wrong and cached:
        with contextlib.suppress(ObstacleError):
            cause = None if _judge_aligned(steps, caches_off()).is_wrong else STALE_CACHE
    yield Note(_FALLBACK_RANDOM + _PLAIN_ATTENTION * steps.reference.plain_attention)
    yield from verdict.facts(cause)
    if steps.as_shipped and not caches_are_empty() and not verdict.is_wrong:
        yield from _check_cached(steps)


def _kept_steps(steps: CompiledSteps, caches: Any) -> list[Results]:
    program = steps.reference.program
    with caches, unobserved(), steps.variant.settings():
        taken = program.steps(program.compiler.compile(steps.variant), steps.reference.count)
        return [
            {k: v if v is None else v.to("cpu", copy=True) for k, v in one.items()} for one in taken
        ]


def _check_cached(steps: CompiledSteps) -> Iterator[Fact]:
    """A random program with the user's caches against itself with none. Both draw alike."""
    steps.observer.progress("compiling again, with your graph caches", compiled=True)
    hits = cache_hits()
    try:
        cached = _kept_steps(steps, caches_read_only())
        fresh = _kept_steps(steps, caches_off()) if cache_hits() > hits else []
    except Exception as error:
        yield Note(only_compiled_raised(ObstacleError(describe_failure(error))), blocks_pass=True)
        return
    differences = [Difference(*pair) for pair in zip(cached, fresh, strict=False)]
    verdict = EagerVerdict(differences, steps.reference, steps.graphs, None)
    if verdict.is_wrong or verdict.has_gaps:
        yield from verdict.facts(STALE_CACHE)


def _judge_aligned(steps: CompiledSteps, caches: Any) -> EagerVerdict:
    steps.observer.progress("compiling again with eager's random numbers", compiled=True)
    # The aligned kernels read their numbers back, which no CUDA graph can capture.
    options = {**steps.variant.options, "fallback_random": True, "triton.cudagraphs": False}
    with caches, unobserved(), steps.reference.aligning() as draws:
        aligned = steps.take(dataclasses.replace(steps.variant, options=options))
    if not steps.reference.draws <= draws.log:
        raise UnfinishedError(
            "the compiled program's random numbers could not be aligned with eager's",
            CoverageStatus.UNREPEATABLE,
        )
    return steps.judge(aligned)
