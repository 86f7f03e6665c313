"""The `trace` check: the captured graphs in float64, against Dynamo's graph run eagerly in float64.

Both sides are exact to many digits, so this sees a wrong decomposition or rewrite in a network that
amplifies rounding too much for the `eager` check. The captured graphs run inside AOTAutograd's own
runtime, in place of the compiled code, so that it does the mapping of arguments and results.

A job keeps its memory: what does not fit beside its own peak goes to a process on the host.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError, describe_failure
from gradsan.core.graph import Flag, Kind
from gradsan.core.judge import CoverageStatus
from gradsan.core.memory import GraphSize, TracePlace, host_available, host_share, place_trace
from gradsan.pytorch.checks.conclusion import conclude
from gradsan.pytorch.checks.facts import Deferred, Fact, Note
from gradsan.pytorch.checks.failures import UnfinishedError
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.checks.sides import results_of, run_side
from gradsan.pytorch.checks.users_code import refuse_users_code
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.graph.tags import is_attention
from gradsan.pytorch.internals.hooks.groups import is_distributed, place_in_group
from gradsan.pytorch.replay import flex
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.replay.stand_in import StandIn
from gradsan.pytorch.tensors.room import room_on
from gradsan.pytorch.tensors.stats import comparable
from gradsan.pytorch.tracing.comparing import Outcome, Trace, compare_sides
from gradsan.pytorch.tracing.packing import pack
from gradsan.pytorch.tracing.runtime import record_runtime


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
    if joint.addresses_a_view:
        raise ObstacleError("it addresses the memory around an input, which a copy lacks")


def _size_of(joint: Joint) -> GraphSize:
    attentions = [n for n in joint.nodes if is_attention(n.target) and n.flags & Flag.IN_FORWARD]
    scores = [_scores_of(joint, node) for node in attentions]
    saved = joint.flagged(Flag.SAVED).difference(joint.forward_inputs)
    return GraphSize(
        inputs=sum(joint.nodes[index].elements for index in joint.forward_inputs),
        saved=sum(joint.nodes[index].elements for index in saved),
        largest=max((node.elements for node in joint.nodes), default=0),
        scores=sum(scores),
        largest_scores=max(scores, default=0),
        dropped_scores=sum(_scores_of(joint, n) for n in attentions if n.kind == Kind.RANDOM),
    )


def _scores_of(joint: Joint, attention: Node) -> int:
    query, key = (joint.nodes[index] for index in attention.inputs[:2])
    sizes = (key.shape[-2], query.shape[-1])
    is_static = all(isinstance(n, int) for n in sizes)
    return query.elements * (math.ceil(sizes[0] / sizes[1]) if is_static else 1)


def _ranks_here(device: torch.device) -> int:
    """For a job whose launcher does not tell."""
    _, ranks = place_in_group() or (0, 1)
    return min(ranks, torch.cuda.device_count()) if device.type == "cuda" else ranks


class _NoPlaceError(UnfinishedError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, CoverageStatus.MEMORY)


def _place(subject: Subject, *, may_leave: bool) -> tuple[TracePlace, int]:
    """And the bytes that it may take on the device."""
    graph, joint, call = subject
    room, on_gpu = room_on(call.device), call.device.type == "cuda"
    is_sparing = may_leave and graph.spares_memory
    here = room.budget if is_sparing else room.limit
    beside = host_share(_ranks_here(call.device)).bytes if may_leave else 0
    parking = host_available() // 2 if on_gpu and not is_sparing else 0
    place, needed = place_trace(_size_of(joint), here=here, parking=parking, beside=beside)
    if place == TracePlace.NOWHERE:
        who, left = ("the host can spare", beside) if beside else ("the job leaves", here)
        gib = f"{needed / 2**30:.1f} GiB, and {who} {left / 2**30:.1f}"
        raise _NoPlaceError(f"float64 would need about {gib}")
    return place, here


def check_trace(subject: Subject) -> Iterable[Fact]:
    """Judges the graph's outputs and, once a real backward pass has compiled them, its gradients.

    The compiled code is not called.
    """
    graph, joint, call = subject
    if call.watched or is_distributed():
        refuse_users_code(graph.program)
    _refuse_the_untraceable(graph.program, joint, call)
    if call.watched and call.device.type == "cpu":
        # No device is spared if such a job's trace does not run at all.
        with contextlib.suppress(_NoPlaceError):
            return _check(subject, may_leave=True)
    return _check(subject, may_leave=call.watched and call.device.type == "cuda")


def _check(subject: Subject, *, may_leave: bool) -> Iterable[Fact]:
    place, memory = _place(subject, may_leave=may_leave)
    trace, run_with = _trace_of(subject), subject.graph.run_with
    assert run_with is not None
    if place != TracePlace.BESIDE:
        return _facts(subject, compare_sides(trace, memory, parks=place == TracePlace.PARKED))
    try:
        trace = trace._replace(runtime=record_runtime(trace, run_with))
        return [Deferred(pack(trace, _ranks_here(subject.call.device)), _facts_of_the_host)]
    except (ObstacleError, OSError) as error:
        reason = f"it would have to run beside the job, and cannot: {describe_failure(error)}"
        raise _NoPlaceError(reason) from None


def _trace_of(subject: Subject) -> Trace:
    graph, joint, call = subject
    assert call.arguments is not None
    args = call.arguments.restored()
    for arg in args:
        if not (comparable(arg) or isinstance(arg, int | float)):
            raise ObstacleError(f"an input is a {type(arg).__name__}, not a plain dense tensor")
    return Trace(
        graph.program,
        joint,
        joint.precision,
        args,
        call.modes,
        functools.partial(_in_runtime, graph),
        differentiates=graph.backward_calls > 0,
        on_gpu=call.device.type == "cuda",
        number=graph.number,
        step=call.step,
        labels=call.labels,
    )


def _in_runtime(
    graph: Recording, stand_in: StandIn, args: list[Any], tangents: dict[int, Tensor]
) -> dict[tuple[str, int], Tensor]:
    assert graph.run_with is not None
    with graph.run_with(stand_in) as compiled:
        return results_of(run_side(compiled, args, wide=False), tangents)


def _facts(subject: Subject, outcome: Outcome) -> Iterator[Fact]:
    subject.graph.eager_is_wrong |= outcome.eager_is_wrong
    return itertools.chain(conclude("trace", subject, outcome.evidence), outcome.others)


def _facts_of_the_host(subject: Subject, outcome: Outcome) -> Iterator[Fact]:
    note = Note("The trace check ran on the host, with the CPU's kernels in place of the GPU's.")
    return itertools.chain(_facts(subject, outcome), [note] * (subject.call.device.type == "cuda"))
