"""Runs both sides of the `trace` check and compares them, in the job's process or in another."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError, lacks_memory
from gradsan.core.graph import Kind
from gradsan.core.judge import Comparison, CoverageStatus, Floor, Label
from gradsan.core.memory import Room
from gradsan.pytorch.checks.evidence import Evidence
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.failures import UnfinishedError
from gradsan.pytorch.checks.sides import results_of, run_side, saving
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.replay.attention import PlainAttention
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.replay.runnable import runnable
from gradsan.pytorch.replay.stand_in import SEEDS, StandIn
from gradsan.pytorch.tensors.copies import jittered, random_tangent
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable, compare
from gradsan.pytorch.tracing.portable import PortableComparison
from gradsan.pytorch.tracing.slopes import find_wrong_operator

# With the same random numbers, outputs agree to this before they are rounded.
_ALIGNED_ERROR = 1e-7
# A result that moves by the second when the inputs move by the first is float64's own noise.
_MOVE, _UNSTABLE = 1e-13, 1e-3
_UNALIGNED = "its random numbers could not be aligned with eager's"


class Trace(NamedTuple):
    """All that the check needs of one call of a graph."""

    program: fx.GraphModule
    joint: Joint
    precision: int
    args: list[Any]
    modes: Callable[[], contextlib.AbstractContextManager[None]]
    # Gives the results of the captured graphs, from their stand-in, the arguments and the tangents.
    runtime: Callable[[StandIn, list[Any], dict[int, Tensor]], dict[tuple[str, int], Tensor]]
    differentiates: bool
    on_gpu: bool  # as the job runs it
    number: int  # the graph's
    step: int
    labels: list[Label]


class Outcome(NamedTuple):
    evidence: Evidence
    # What has been found of eager mode's own operators.
    others: Sequence[Fact] = ()
    eager_is_wrong: bool = False


def compare_sides(trace: Trace, memory: int, *, parks: bool = False) -> Outcome:
    """`memory` is the bytes that it may take. If it `parks`, saved values wait on the host."""
    with runnable(trace.program) as program:
        return _compare_sides(program, trace, memory, parks=parks)


def _compare_sides(program: Any, trace: Trace, memory: int, *, parks: bool) -> Outcome:
    joint, args = trace.joint, trace.args
    drawing = functools.partial(PlainAttention, as_on_gpu=trace.on_gpu)
    generator, own, replayed = torch.Generator().manual_seed(0), drawing(), drawing()
    float64 = Float64(captured=own)
    with trace.modes(), saving(parks=parks), in_this_thread(float64):
        side = run_side(program, args, wide=True)
    tangents = {
        place: random_tangent(output, generator)
        for place, output in enumerate(side.outputs)
        if trace.differentiates and isinstance(output, Tensor) and output.requires_grad
    }
    with in_this_thread(float64):
        expected: dict[Any, Any] = results_of(side, tangents)
    del side
    expected = snapshot_all(expected) if parks else expected
    with trace.modes(), saving(parks=False):
        stand_in = StandIn(joint, replayed, Room(memory // 2, memory), parks=parks)
        actual = trace.runtime(stand_in, args, tangents)
    drifted = own.used and _outputs_differ(joint, stand_in, expected)
    del stand_in
    if own.draws.log != replayed.draws.log or _draws_otherwise(joint):
        raise ObstacleError(_UNALIGNED)

    comparison = PortableComparison(trace.precision, Floor.OF_FLOAT64)
    keys = [
        k for k in expected if k in actual and not joint.may_hold_garbage(joint.result_node(*k))
    ]
    for kind, place in keys:
        value, output = (
            actual[kind, place],
            Label(f"output {place} (graph {trace.number})", kind, True),
        )
        index = comparison.add(
            trace.labels[place] if kind == "gradient" else output, value.dtype, value.shape
        )
        if value.shape == expected[kind, place].shape:
            comparison.offer(index, compare([(value, contents(expected[kind, place]))])[0].stats)
    evidence = Evidence(
        comparison, {place: joint.result_node(*key) for place, key in enumerate(keys)}
    )

    @contextlib.contextmanager
    def widening() -> Iterator[None]:
        with trace.modes(), saving(parks=parks), in_this_thread(Float64(captured=drawing())):
            yield

    def beside_slopes() -> Outcome:
        captured, eager = (
            {k: one[kind, k] for kind, k in keys if kind == "gradient"}
            for one in (actual, expected)
        )
        try:
            if suspect := find_wrong_operator(
                trace.program, program, args, tangents, captured, eager, widening
            ):
                facts = suspect.facts(trace.labels, trace.step, comparison, keys)
                return Outcome(evidence, facts, suspect.slope.sides_with_the_graphs)
        except (RuntimeError, ObstacleError) as error:
            if lacks_memory(error) and comparison.judge().is_wrong:
                evidence.unsettled = error.with_traceback(None)
        return Outcome(evidence)

    if not comparison.judge().is_wrong:
        return beside_slopes()
    if drifted:
        # A wrong forward graph would look just the same.
        raise UnfinishedError(f"its results differ, and {_UNALIGNED}", CoverageStatus.UNREPEATABLE)

    def beside(mode: Any, **how: Any) -> dict[Any, tuple[Tensor, Tensor, Tensor]]:
        with in_this_thread(mode) if mode else contextlib.nullcontext():
            with trace.modes(), saving(parks=parks):
                side = run_side(program, args, **how)
            other = results_of(side, tangents)
        return {key: (actual[key], contents(expected[key]), other[key]) for key in keys}

    try:
        _side_with_eager(
            comparison, [*beside(drawing() if own.used else None, wide=False).values()]
        )
        if comparison.judge().is_wrong:
            _excuse_the_unstable(
                comparison, beside(Float64(captured=drawing()), wide=True, move=_moved)
            )
    except Exception as error:
        evidence.unsettled = error.with_traceback(None)
    return beside_slopes() if comparison.judge().is_wrong else Outcome(evidence)


def _moved(_: int, tensor: Tensor) -> Tensor:
    return jittered(tensor, _MOVE, 0.0)


def _outputs_differ(joint: Joint, stand_in: StandIn, expected: dict[Any, Any]) -> bool:
    """A loss may move by less than its rounding under a mask that changes the gradients."""
    pairs = [
        (stand_in.unrounded(joint.result_node(*key)), contents(value))
        for key, value in expected.items()
        if key[0] == "output"
    ]
    alike = [pair for pair in pairs if comparable(pair[0]) and pair[0].shape == pair[1].shape]
    return any(result.stats.error > _ALIGNED_ERROR for result in compare(alike))


def _draws_otherwise(joint: Joint) -> bool:
    """Whether a random operator of the graph has a kernel that `Draws` does not replace."""
    aligned = ("dropout", "bernoulli", "rand", "randn", "_like", "uniform", "normal", "exponential")
    drawing = (node.op for node in joint.nodes if node.kind == Kind.RANDOM)
    return any(op not in SEEDS and not op.endswith(aligned) for op in drawing)


def _side_with_eager(
    comparison: Comparison, groups: Sequence[tuple[Tensor, Tensor, Tensor]]
) -> None:
    """Excuses a result that is much nearer to plain eager than to float64.

    Float64 changes what some programs mean: an epsilon that depends on the dtype, or a cast that
    was no copy.
    """
    to_float64 = compare([(actual, expected, eager) for actual, expected, eager in groups])
    to_eager = compare([(actual, eager) for actual, _, eager in groups])
    for place, (far, near) in enumerate(zip(to_float64, to_eager, strict=True)):
        if 2 * near.stats.distance < far.stats.distance or (
            far.stats.nonfinite_mismatches and not near.stats.nonfinite_mismatches
        ):
            comparison.widen(place, far.other_stats)


def _excuse_the_unstable(
    comparison: Comparison, groups: dict[Any, tuple[Tensor, Tensor, Tensor]]
) -> None:
    """A program may blow up what rounding leaves of a 0, as by normalizing it.

    An output must show that, since a gradient also jumps at a kink.
    """
    results = compare(list(groups.values()))
    unstable = [result.other_stats.error > _UNSTABLE for result in results]
    if any(jumps and kind == "output" for (kind, _), jumps in zip(groups, unstable, strict=True)):
        for place in (place for place, jumps in enumerate(unstable) if jumps):
            comparison.widen(place, results[place].stats)
