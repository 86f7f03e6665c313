"""Stands in for one graph's compiled code, and keeps what the checks need of each due call.

The compiled code is called exactly once, outside every handler of ours.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake

from gradsan._graph import Flag
from gradsan._shield import contained
from gradsan.pytorch import hooks
from gradsan.pytorch.calls import Call, KeptArguments, Pass
from gradsan.pytorch.hooks import Boxed, Codegen
from gradsan.pytorch.joint import Joint
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.session import Session
from gradsan.pytorch.snapshots import snapshot_all
from gradsan.pytorch.stand_in import StandIn
from gradsan.pytorch.tape import Tape
from gradsan.pytorch.tensors import is_plain

_HOST = torch.device("cpu")


class _Local(threading.local):
    checked: tuple[Session, Call] | None = None  # the call that this thread is in
    stand_in: StandIn | None = None


class Recorder:
    """Implements hooks.Listener. `find_session` gives the session that checks the graph now."""

    def __init__(self, find_session: Callable[[], Session | None], program: fx.GraphModule) -> None:
        self._find_session = find_session
        self.graph = Recording(program)
        self._local = _Local()
        self._to_trace: weakref.ref[Call] | None = None  # once a backward pass has run

    def fail(self, error: Exception) -> None:
        if session := self._find_session():
            session.fail(self.graph, "backward" if self.graph.trains else "forward", error)

    # ---- Compiling ----

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.graph.trains = backward is not None
        self.graph.joint = Joint(forward, backward)

    def generated(self, codegen: Codegen, *, backward: bool) -> None:
        for name, kernels in codegen.kernels.items():
            self.graph.kernels.setdefault(name, []).extend(kernels)
        if self.graph.joint is not None:
            self.graph.joint.mark_stored(codegen.stored, backward=backward)

    def lost(self, error: Exception) -> None:
        self.graph.joint = None
        self.fail(error)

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

    def _begin(self, compiled: Callable[..., Any], args: Sequence[Any]) -> Any:
        graph, session = self.graph, self._find_session()
        # DDP's graph splitter makes one call with fake tensors, to learn the strides.
        if session is None or _recomputes() or (graph.calls == 0 and any(map(is_fake, args))):
            return None
        session.adopt(graph)
        checks = session.policy.due(graph) if graph.joint is not None else ()
        step, graph.calls = graph.calls, graph.calls + 1
        # A check must never be what makes the backward graph compile.
        now = session.policy.watches and (graph.backward_calls > 0 or not graph.trains)
        traces = (
            not graph.traced
            and graph.joint is not None
            and "trace" in session.policy.checks
            and (now or (bool(checks) and self._waiting_call() is None))
        )
        if not (checks or traces) or _is_capturing():
            return None
        devices = (arg.device for arg in args if isinstance(arg, Tensor) and not arg.is_cpu)
        call = Call(step, checks, next(devices, _HOST))
        graph.run_with = functools.partial(_run_with, self._local, compiled)
        first = "backward" if graph.trains else "forward"
        if not session.attempt(graph, call, first, lambda: self._prepare(session, call, args)):
            return None
        if traces and session.attempt(graph, call, "trace", lambda: _keep(call, args)):
            self._schedule_trace(session, call, now=now)
        return session, call

    def _prepare(self, session: Session, call: Call, args: Sequence[Any]) -> bool:
        session.policy.prepare(self.graph, call, args)
        call.labels = self.graph.labels(args, session.policy.name_of)
        call.durable = {_address(a) for a in args if type(a) is torch.nn.Parameter and is_plain(a)}
        return True

    def _follow(self, session: Session, call: Call, args: Any, outputs: Sequence[Any]) -> None:
        """Hangs the call on its node in the autograd graph, where the backward pass finds it."""
        if call.sequence_number is None:
            return
        # An output may be a view of what the node made, and an input may have been written to.
        nodes: list[Any] = [item.grad_fn for item in (*outputs, *args) if isinstance(item, Tensor)]
        for node in nodes:
            if node is not None and node._sequence_nr() == call.sequence_number:
                node.metadata[__name__] = (session, call)
                session.policy.follow(self.graph, call, outputs)
                return
            if node is not None and node._sequence_nr() > call.sequence_number:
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
            session.check(self.graph, call, "trace")

    # ---- The two passes ----

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.stand_in is not None:
            return self._local.stand_in.forward(args)
        if self._local.checked is None:
            return compiled(args)
        session, call = self._local.checked
        work = functools.partial(self._before_forward, session, call, args)
        session.attempt(self.graph, call, "forward", work)
        return self._run(session, call, "forward", compiled, args)

    def _before_forward(self, session: Session, call: Call, args: list[Any]) -> None:
        joint = self.graph.joint
        assert joint is not None
        given = dict(zip(joint.forward_inputs, args, strict=True))
        written = (node.inputs[0] for node in joint.mutations)
        call.overwritten = snapshot_all(
            {index: given[index] for index in written if index in given}
        )
        call.symbols = joint.bind_symbols(given)
        if self.graph.trains:
            call.sequence_number = torch.autograd._get_sequence_nr() - 1
        if "forward" in call.checks:
            call.current = Pass(given, _tape(session, joint, Flag.IN_FORWARD))

    def backward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.stand_in is not None:
            return self._local.stand_in.backward(args)
        checked = contained(self._resume, self.fail)
        if checked is None:
            return compiled(args)
        session, call = checked
        try:
            work = functools.partial(self._before_backward, session, call, args)
            session.attempt(self.graph, call, "backward", work)
            return self._run(session, call, "backward", compiled, args)
        finally:
            contained(call.release, self.fail)

    def _resume(self) -> Any:
        self.graph.backward_calls += 1
        session = self._find_session()
        if session is not None and (waiting := self._waiting_call()):
            trace = functools.partial(self._trace, session, _for_trace(waiting))
            self._to_trace = None
            # The engine calls this when the whole pass is over, and its activations are freed.
            torch.autograd.Variable._execution_engine.queue_callback(
                lambda: contained(trace, self.fail)
            )
        node: Any = torch._C._current_autograd_node()
        checked = None if node is None else node.metadata.pop(__name__, None)
        if checked is None or "backward" not in checked[1].checks or _is_capturing():
            return None
        checked[0].adopt(self.graph)
        self.graph.backward_checks += 1
        return checked

    def _before_backward(self, session: Session, call: Call, args: list[Any]) -> None:
        """Copies the arguments, since the compiled code frees and overwrites them."""
        joint = self.graph.joint
        assert joint is not None
        inputs = dict(zip(joint.backward_inputs, args, strict=True))
        call.symbols = call.symbols | joint.bind_symbols(inputs)
        # The gradient must be that of the function which forward computed, before it wrote.
        inputs |= {index: value for index, value in call.overwritten.items() if index in inputs}
        perishable = {
            index: value
            for index, value in inputs.items()
            if isinstance(value, Tensor) and is_plain(value) and _address(value) not in call.durable
        }
        tape = _tape(session, joint, Flag.IN_BACKWARD)
        call.current = Pass(inputs | snapshot_all(perishable), tape)

    def _run(
        self, session: Session, call: Call, check: str, compiled: Boxed, args: list[Any]
    ) -> Sequence[Any]:
        current = call.current
        if current is None:
            return compiled(args)
        try:
            with contextlib.ExitStack() as stack:
                taping = contained(
                    lambda: _enter(stack, current.tape.recording()),
                    functools.partial(session.fail, self.graph, check),
                )
                current.results = results = compiled(args)
            if taping:
                session.check(self.graph, call, check)
            return results
        finally:
            call.current = None


def _enter(stack: contextlib.ExitStack, context: Any) -> bool:
    stack.enter_context(context)
    return True


def _keep(call: Call, args: Sequence[Any]) -> bool:
    call.arguments = call.arguments or KeptArguments(args)
    return True


def _for_trace(call: Call) -> Call:
    """A copy that outlasts the call's backward pass."""
    return Call(
        call.step, (), call.device, call.modes, call.labels, set(), call.arguments, call.tangents
    )


def _run_with(local: _Local, compiled: Callable[..., Any], stand_in: StandIn) -> Any:
    @contextlib.contextmanager
    def standing_in() -> Any:
        local.stand_in = stand_in
        try:
            yield compiled
        finally:
            local.stand_in = None

    return standing_in()


def _tape(session: Session, joint: Joint, side: int) -> Tape:
    return Tape(joint, side, may_repeat=not session.policy.watches)


def _address(tensor: Tensor) -> int:
    return 0 if tensor._is_zerotensor() else int(tensor.untyped_storage().data_ptr())


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _recomputes() -> bool:
    """Whether a checkpoint is calling the graph again, for the saved values of an earlier call."""
    if torch._C._current_graph_task_id() == -1:
        return False
    packing = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return packing is not None and "_recomputation_hook" in getattr(packing[0], "__qualname__", "")


class Host:
    """Implements hooks.Host for a session. `find_session` is for a graph that may outlive it."""

    def __init__(self, session: Session, find_session: Any = None) -> None:
        self._session = session
        self._find_session = find_session or (lambda: session)
        self.caches, self.missed = session.policy.caches, session.missed

    def listen(self, module: fx.GraphModule) -> Recorder:
        recorder = Recorder(self._find_session, module)
        self._session.adopt(recorder.graph)
        self._session.policy.compiling(recorder.graph)
        return recorder


def listening(session: Session) -> contextlib.AbstractContextManager[None]:
    """Graphs that are compiled inside this context are checked for as long as they live."""
    return hooks.listening(Host(session))
