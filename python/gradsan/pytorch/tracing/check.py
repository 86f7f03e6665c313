"""The `trace` check: the captured graphs in float64, against Dynamo's graph run eagerly in float64.

Both sides are exact to many digits, so this sees a wrong decomposition or rewrite in a network that
amplifies rounding too much for the `eager` check. The captured graphs run inside AOTAutograd's own
runtime, in place of the compiled code, so that it does the mapping of arguments and results.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError
from gradsan.core.graph import Flag, Kind
from gradsan.core.judge import Comparison, CoverageStatus, Floor, Label
from gradsan.core.memory import Room, place_trace
from gradsan.pytorch.checks.conclusion import conclude
from gradsan.pytorch.checks.evidence import Evidence
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.failures import UnfinishedError
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.checks.sides import results_of, run_side, saving
from gradsan.pytorch.checks.users_code import refuse_users_code
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.tags import is_attention
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.internals.hooks.groups import is_distributed
from gradsan.pytorch.replay import flex
from gradsan.pytorch.replay.attention import PlainAttention
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.replay.runnable import runnable
from gradsan.pytorch.replay.stand_in import SEEDS, StandIn
from gradsan.pytorch.tensors.copies import random_tangent
from gradsan.pytorch.tensors.room import room_on
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable, compare
from gradsan.pytorch.tracing.slopes import find_wrong_operator

# With the same random numbers, outputs agree to this before they are rounded.
_ALIGNED_ERROR = 1e-7
# A result that moves by the second when the inputs move by the first is float64's own noise.
_MOVE, _UNSTABLE = 1e-13, 1e-3
_UNALIGNED = "its random numbers could not be aligned with eager's"


def _refuse_the_untraceable(program: fx.GraphModule, joint: Joint, call: Call) -> None:
    # Only arguments are copied, so running it could write to the user's own tensors.
    if [*program.parameters(), *program.buffers()]:
        raise ObstacleError("it holds tensors at fixed addresses, as a compiled optimizer does")
    for node in joint.nodes:
        draws, callees = node.kind in (Kind.RANDOM, Kind.SEEDED), node.callees
        unaligned = draws and (
            not node.flags & Flag.IN_FORWARD
            or node.op.startswith("higher_order.")
            or node.op == "prims.inductor_randint"
        )
        hidden = callees.taped or callees.kernel or callees.opaque or node.op in flex.OPS
        if unaligned or hidden or node.kind == Kind.NATIVE or (callees.obstacle and not draws):
            raise ObstacleError(f"{node.op} cannot be repeated in float64")
    if call.arguments is not None and call.arguments.alias and joint.mutations:
        raise ObstacleError("it writes to an input while inputs alias each other")


def _must_park(joint: Joint, device: torch.device, room: Room) -> bool:
    """Whether saved values must wait on the host. Raises if even that leaves too little room."""
    scores = [
        joint.nodes[node.inputs[0]].elements * _keys_per_feature(joint, node)
        for node in joint.nodes
        if is_attention(node.target) and node.flags & Flag.IN_FORWARD
    ]
    saved = joint.flagged(Flag.SAVED).difference(joint.forward_inputs)
    parks, needed = place_trace(
        inputs=sum(joint.nodes[index].elements for index in joint.forward_inputs),
        saved=sum(joint.nodes[index].elements for index in saved) + sum(scores),
        largest=max([0, *scores, *(node.elements for node in joint.nodes)]),
        limit=room.limit,
        can_park=device.type == "cuda",
    )
    if needed:
        gib = f"{needed / 2**30:.1f} GiB, and the job leaves {room.limit / 2**30:.1f}"
        raise UnfinishedError(f"float64 would need about {gib}", CoverageStatus.MEMORY)
    return parks


def _keys_per_feature(joint: Joint, attention: Any) -> int:
    query, key = (joint.nodes[index] for index in attention.inputs[:2])
    sizes = (key.shape[-2], query.shape[-1])
    return math.ceil(sizes[0] / sizes[1]) if all(isinstance(n, int) for n in sizes) else 1


def check_trace(subject: Subject) -> Iterator[Fact]:
    """Judges the graph's outputs and, once a real backward pass has compiled them, its gradients.

    The compiled code is not called.
    """
    if subject.call.watched or is_distributed():
        refuse_users_code(subject.graph.program)
    _refuse_the_untraceable(subject.graph.program, subject.joint, subject.call)
    with runnable(subject.graph.program) as program:
        evidence, others = _compare_sides(program, *subject)
    return itertools.chain(conclude("trace", subject, evidence), others)


def _compare_sides(
    program: Any, graph: Recording, joint: Joint, call: Call
) -> tuple[Evidence, list[Fact]]:
    """And what has been found of eager mode's own operators."""
    assert call.arguments is not None and graph.run_with is not None
    room = room_on(call.device)
    parks = _must_park(joint, call.device, room)
    args = call.arguments.restored()
    for arg in args:
        if not (comparable(arg) or isinstance(arg, int | float)):
            raise ObstacleError(f"an input is a {type(arg).__name__}, not a plain dense tensor")
    generator, own, replayed = torch.Generator().manual_seed(0), PlainAttention(), PlainAttention()
    float64 = Float64(captured=own)
    with call.modes(), saving(parks=parks), in_this_thread(float64):
        side = run_side(program, args, wide=True)
    tangents = {
        place: random_tangent(output, generator)
        for place, output in enumerate(side.outputs)
        if graph.backward_calls and isinstance(output, Tensor) and output.requires_grad
    }
    with in_this_thread(float64):
        expected: dict[Any, Any] = results_of(side, tangents)
    del side
    expected = snapshot_all(expected) if parks else expected
    with call.modes(), saving(parks=False):
        stand_in = StandIn(joint, replayed, Room(room.limit // 2, room.limit), parks=parks)
        with graph.run_with(stand_in) as compiled:
            actual = results_of(run_side(compiled, args, wide=False), tangents)
    drifted = own.used and _outputs_differ(joint, stand_in, expected)
    del stand_in
    if own.draws.log != replayed.draws.log or _draws_otherwise(joint):
        raise ObstacleError(_UNALIGNED)

    comparison = Comparison(joint.precision, floor=Floor.OF_FLOAT64)
    keys = [
        k for k in expected if k in actual and not joint.may_hold_garbage(joint.result_node(*k))
    ]
    for kind, place in keys:
        value, output = (
            actual[kind, place],
            Label(f"output {place} (graph {graph.number})", kind, True),
        )
        index = comparison.add(
            call.labels[place] if kind == "gradient" else output, value.dtype, value.shape
        )
        if value.shape == expected[kind, place].shape:
            comparison.offer(index, compare([(value, contents(expected[kind, place]))])[0].stats)
    evidence = Evidence(
        comparison, {place: joint.result_node(*key) for place, key in enumerate(keys)}
    )

    @contextlib.contextmanager
    def widening() -> Iterator[None]:
        with call.modes(), saving(parks=parks), in_this_thread(Float64(captured=PlainAttention())):
            yield

    def beside_slopes() -> list[Fact]:
        captured, eager = (
            {k: one[kind, k] for kind, k in keys if kind == "gradient"}
            for one in (actual, expected)
        )
        with contextlib.suppress(RuntimeError, ObstacleError):
            suspect = find_wrong_operator(
                graph.program, program, args, tangents, captured, eager, widening
            )
            return suspect.facts(graph, call, comparison, keys) if suspect else []
        return []

    if not comparison.judge().is_wrong:
        return evidence, beside_slopes()
    if drifted:
        # A wrong forward graph would look just the same.
        raise UnfinishedError(f"its results differ, and {_UNALIGNED}", CoverageStatus.UNREPEATABLE)

    def beside(mode: Any, **how: Any) -> dict[Any, tuple[Tensor, Tensor, Tensor]]:
        with in_this_thread(mode) if mode else contextlib.nullcontext():
            with call.modes(), saving(parks=parks):
                side = run_side(program, args, **how)
            other = results_of(side, tangents)
        return {key: (actual[key], contents(expected[key]), other[key]) for key in keys}

    try:
        _side_with_eager(
            comparison, [*beside(PlainAttention() if own.used else None, wide=False).values()]
        )
        if comparison.judge().is_wrong:
            _excuse_the_unstable(
                comparison, beside(Float64(captured=PlainAttention()), wide=True, move=_MOVE)
            )
    except Exception as error:
        evidence.unsettled = error.with_traceback(None)
    return evidence, beside_slopes() if comparison.judge().is_wrong else []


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
