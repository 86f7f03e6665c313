"""Follows each call of a graph through both passes, and has those checked that are due."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, fx

from gradsan.base.shield import contained
from gradsan.core.graph import Flag
from gradsan.core.judge import CoverageStatus
from gradsan.pytorch.checks.blame import overlap_among
from gradsan.pytorch.checks.table import AT_MOMENT
from gradsan.pytorch.graph.copying import copy_graphs
from gradsan.pytorch.internals import autograd
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.graph_hooks import Boxed
from gradsan.pytorch.internals.tensors import is_fake
from gradsan.pytorch.replay.calls import Call, KeptArguments, Pass
from gradsan.pytorch.replay.stand_in import StandIn
from gradsan.pytorch.replay.tape import Tape
from gradsan.pytorch.session.late_hooks import LateHooks
from gradsan.pytorch.session.listener import Listener, new_call, parameter_addresses
from gradsan.pytorch.session.saved_call import SavedCall
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.modes import is_capturing
from gradsan.pytorch.tensors.snapshots import snapshot_all


class _Local(threading.local):
    checked: tuple[Session, Call] | None = None  # the call that this thread is in
    stand_in: StandIn | None = None


class Recorder(Listener):
    """For a graph of the user's program."""

    def __init__(self, find_session: Callable[[], Session | None], program: fx.GraphModule) -> None:
        super().__init__(find_session, program)
        self._local, self._late_hooks = _Local(), LateHooks(program)
        self._to_trace: weakref.ref[Call] | None = None  # once a backward pass has run

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.graph.trains = backward is not None
        self.graph.joint = copy_graphs(forward, backward)

    # ---- A whole call ----

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        checked = contained(lambda: self._begin(compiled, args), self.fail)
        if checked is None:
            return compiled(*args)
        try:
            self._local.checked = checked
            outputs = compiled(*args)
        finally:
            self._local.checked = None
        session, call = checked
        contained(lambda: self._follow(session, call, args, outputs), self.fail)
        return outputs

    @without_function_modes
    def _begin(self, compiled: Callable[..., Any], args: Sequence[Any]) -> Any:
        graph, session = self.graph, self._find_session()
        # DDP's graph splitter makes one call with fake tensors, to learn the strides.
        if (
            session is None
            or autograd.is_recomputing()
            or (graph.calls == 0 and any(map(is_fake, args)))
        ):
            return None
        session.collect()
        if graph.joint is None:
            graph.trains = graph.trains or autograd.wants_gradients(args)
        if graph.trains:
            session.dispatch("calling", graph.program, args)
        layer = session.adopt(graph).layer_of(graph, args)
        # Until its first backward pass, each of a layer's calls is followed.
        follows = layer.astray = graph.trains and not layer.entered
        due, spare = session.policy.due(graph, layer) if graph.joint is not None else ((), False)
        step, graph.calls, layer.calls = graph.calls, graph.calls + 1, layer.calls + 1
        # A layer's parameters have their modules once its first call has named them.
        if graph.trains and layer.labels is not None:
            cause = self._late_hooks.find(layer, args, session.policy.owner_of)
            if cause is not None:
                session.on_misuse(graph, new_call(session, step, layer, (), args), cause)
        # A check must never be what makes the backward graph compile.
        now = session.policy.watches and (graph.backward_calls > 0 or not graph.trains)
        traces = (
            not graph.traced
            and graph.joint is not None
            and "once" in session.policy.moments
            and (now or (bool(due) and self._waiting_call() is None))
        )
        if not (due or traces or follows) or graph.joint is None or is_capturing():
            return None
        call = new_call(session, step, layer, due, args)
        call.spare_after = layer.checks if spare else None
        graph.run_with = functools.partial(_run_with, self._local, compiled)
        first = "backward" if graph.trains else "forward"
        if not (due or traces) and layer.labels is not None:
            call.labels = layer.labels
        elif not session.attempt(graph, call, first, lambda: self._prepare(session, call, args)):
            return None
        if traces and session.attempt(graph, call, "once", lambda: _keep(call, args)):
            self._schedule_trace(session, call, now=now)
        return session, call

    def _prepare(self, session: Session, call: Call, args: Sequence[Any]) -> bool:
        session.policy.prepare(self.graph, call, args)
        call.labels = call.layer.labels = self.graph.labels(args, session.policy.name_of)
        call.durable = parameter_addresses(args)
        return True

    @without_function_modes
    def _follow(self, session: Session, call: Call, args: Any, outputs: Sequence[Any]) -> None:
        """Hangs the call on its node in the autograd graph, where the backward pass finds it."""
        if call.sequence_number is None:
            return
        # An output may be a view of what the node made, and an input may have been written to.
        nodes: list[Any] = [item.grad_fn for item in (*outputs, *args) if isinstance(item, Tensor)]
        for node in nodes:
            if node is not None and autograd.sequence_number_of(node) == call.sequence_number:
                node.metadata[__name__], call.layer.astray = (session, call), False
                session.policy.follow(self.graph, call, outputs)
                return
            if node is not None and autograd.sequence_number_of(node) > call.sequence_number:
                nodes.extend(parent for parent, _ in node.next_functions if parent not in nodes)

    # ---- When `trace` runs ----

    def _waiting_call(self) -> Call | None:
        call = self._to_trace() if self._to_trace else None
        return call if call is not None and call.arguments is not None else None

    def _schedule_trace(self, session: Session, call: Call, *, now: bool) -> None:
        if now:
            self._trace(session, call)
        elif session.policy.watches:
            self._to_trace = weakref.ref(call)
        else:
            self.graph.traced = True
            session.waiting.append((self.graph, _for_trace(call)))

    def _trace(self, session: Session, call: Call) -> None:
        """If the call's arguments are gone, the graph's next call is traced instead."""
        if not self.graph.traced and call.arguments is not None and call.arguments.is_intact:
            self.graph.traced = True
            session.check(self.graph, call, "once")

    # ---- The two passes ----

    def _listened_to(self, compiled: Boxed, *, backward: bool) -> Boxed:
        """The `kernel` check may want to know whether the compiled code communicates."""
        session = self._find_session()
        decorate = session and session.dispatch("running", self.graph.program, backward)
        return decorate(compiled) if decorate else compiled

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.stand_in is not None:
            return self._local.stand_in.forward(args)
        listened_to = functools.partial(self._listened_to, compiled, backward=False)
        compiled, checked = contained(listened_to, self.fail) or compiled, self._local.checked
        is_known = self.graph.trains and self.graph.joint is not None
        if not is_known or not (checked or contained(autograd.backward_passes_captured, self.fail)):
            return self._forward(compiled, args)
        saved_call = contained(
            lambda: SavedCall(self.graph, checked and checked[1], args), self.fail
        )
        results = self._forward(compiled, args)
        contained(lambda: saved_call and saved_call.note(results), self.fail)
        return results

    def _forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.checked is None:
            return compiled(args)
        session, call = self._local.checked
        if self.graph.trains:
            call.sequence_number = contained(autograd.latest_sequence_number, self.fail)
        if call.due:
            work = functools.partial(self._before_forward, call, args)
            if not session.attempt(self.graph, call, "forward", work):
                call.due = ()
        return self._run(session, call, "forward", compiled, args)

    def _before_forward(self, call: Call, args: list[Any]) -> bool:
        joint = self.graph.joint
        assert joint is not None
        given = dict(zip(joint.forward_inputs, args, strict=True))
        written = (node.inputs[0] for node in joint.mutations)
        call.overwritten = snapshot_all(
            {index: given[index] for index in written if index in given}
        )
        if call.overwritten:
            self.graph.misuse = overlap_among(joint, given) or self.graph.misuse
        call.symbols = joint.bind_symbols(given)
        if "forward" in call.due:
            call.current = Pass(given, Tape(joint, Flag.IN_FORWARD, may_repeat=not call.watched))
        return True

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.stand_in is not None:
            return self._local.stand_in.backward(args)
        listened_to = functools.partial(self._listened_to, compiled, backward=True)
        compiled = contained(listened_to, self.fail) or compiled
        checked = contained(self._resume, self.fail)
        if checked is None:
            return compiled(args)
        session, call = checked
        try:
            work = functools.partial(self._before_backward, session, call, args)
            session.attempt(self.graph, call, "backward", work)
            return self._run(session, call, "backward", compiled, args)
        finally:
            contained(lambda: autograd.keeps_graph() or call.release(), self.fail)

    def _resume(self) -> Any:
        self.graph.backward_calls += 1
        session = self._find_session()
        if session is not None:
            session.adopt(self.graph).count_backward_call()
        if session is not None and (waiting := self._waiting_call()):
            trace = functools.partial(self._trace, session, _for_trace(waiting))
            self._to_trace = None
            fail = functools.partial(session.fail, self.graph, AT_MOMENT["once"])
            # By then its activations are freed.
            autograd.after_this_backward_pass(lambda: contained(trace, fail))
        node = autograd.running_node()
        checked = None if node is None else node.metadata.get(__name__)
        if checked is None:
            if session is not None:
                session.coverage.lose(self.graph, any_call=node is None)
            return None
        if not autograd.keeps_graph():
            del node.metadata[__name__]
        session, call = checked
        session.adopt(self.graph)
        session.enter_gradients(
            self.graph,
            call.layer,
            CoverageStatus.UNRECORDED if is_capturing() else CoverageStatus.UNCHECKED,
        )
        if is_capturing() or not session.policy.resumes(call):
            return None
        self.graph.backward_checks += 1
        call.layer.checks += 1
        call.passes += 1
        return checked

    def _before_backward(self, session: Session, call: Call, args: list[Any]) -> None:
        joint = self.graph.joint
        assert joint is not None
        given = dict(zip(joint.backward_inputs, args, strict=True))
        call.symbols = call.symbols | joint.bind_symbols(given)
        self._keep_for_backward(session, call, args)


def _keep(call: Call, args: Sequence[Any]) -> bool:
    call.arguments = call.arguments or KeptArguments(args)
    return True


def _for_trace(call: Call) -> Call:
    """A copy that outlasts the call's backward pass."""
    return dataclasses.replace(call, due=(), overwritten={}, current=None)


@contextlib.contextmanager
def _run_with(local: _Local, compiled: Callable[..., Any], stand_in: StandIn) -> Iterator[Any]:
    local.stand_in = stand_in
    try:
        yield compiled
    finally:
        local.stand_in = None
