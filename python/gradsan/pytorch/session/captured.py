"""Checks the graphs of compiled autograd, each of which is a backward pass or a part of one."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from gradsan.base.shield import contained
from gradsan.core.judge import CoverageStatus
from gradsan.pytorch.checks.headroom import HazardMeter
from gradsan.pytorch.graph.copying import copy_graphs
from gradsan.pytorch.graph.splice import Captured, splice, symbols_of
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.graph_hooks import Boxed
from gradsan.pytorch.internals.graphs import accumulated_into, pasted_from
from gradsan.pytorch.internals.tensors import storage_address
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.session.listener import Listener, new_call, parameter_addresses
from gradsan.pytorch.session.saved_call import SavedCall, handed_to
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.modes import is_capturing


class _Local(threading.local):
    checked: tuple[Session, Call] | None = None  # the call that this thread is in


class CapturedRecorder(Listener):
    """To AOTAutograd the graph is a forward pass. It is checked as the backward pass of the calls
    whose saved tensors it gets."""

    def __init__(self, find_session: Callable[[], Session | None], program: fx.GraphModule) -> None:
        super().__init__(find_session, program)
        self.graph.trains = self.graph.traced = True
        self._local = _Local()
        self._captured: Captured | None = None
        self._spliced: tuple[Any, list[dict[int, int]]] = (None, [])  # from what, and to where

    def partitioned(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.graph.joint = joint = copy_graphs(forward, None)
        pasted = {node.name: name for node in forward.graph.nodes if (name := pasted_from(node))}
        self._captured = Captured(joint, pasted, [])

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        try:
            self._local.checked = contained(lambda: self._begin(args), self.fail)
            return compiled(*args)
        finally:
            self._local.checked = None

    @without_function_modes
    def _begin(self, args: Sequence[Any]) -> tuple[Session, Call] | None:
        graph, session = self.graph, self._find_session()
        if session is None:
            return None
        args = args[0] if args and type(args[0]) is list else args
        table = session.adopt(graph)
        table.count_backward_call()
        session.coverage.hear_captured_pass()
        layer = table.layer_of(graph, args)
        due, _ = session.policy.due(graph, layer) if graph.joint is not None else ((), False)
        call = new_call(session, graph.calls, layer, due, args)
        graph.calls, graph.backward_calls, layer.calls = (call.step + 1,) * 2 + (layer.calls + 1,)
        if "backward" not in due or is_capturing():
            return None
        prepared = session.attempt(graph, call, "backward", lambda: self._name(session, call, args))
        return (session, call) if prepared else None

    def _name(self, session: Session, call: Call, args: Sequence[Any]) -> bool:
        """A `.grad` that the graph adds to goes by the name of its leaf."""
        assert self._captured is not None
        tensors = (arg for arg in args if isinstance(arg, torch.Tensor))
        leaves = [tensor for tensor in tensors if tensor.is_leaf and tensor.requires_grad]
        session.policy.prepare(self.graph, call, leaves)
        call.arguments, call.durable = None, parameter_addresses(args)
        owners = {id(leaf.grad): leaf for leaf in leaves if leaf.grad is not None}
        named = [owners.get(id(arg), arg) for arg in args]
        call.labels = call.layer.labels = self.graph.labels(named, session.policy.name_of)
        self._captured = self._captured._replace(
            leaves=accumulated_into(self.graph.program, len(args))
        )
        return True

    def forward(self, compiled: Boxed, args: list[Any]) -> Sequence[Any]:
        if self._local.checked is None:
            return compiled(args)
        session, call = self._local.checked
        session.attempt(self.graph, call, "backward", lambda: self._before(session, call, args))
        return self._run(session, call, "backward", compiled, args)

    backward = forward  # There is none.

    def _before(self, session: Session, call: Call, args: list[Any]) -> None:
        assert self._captured is not None
        graph, own = self.graph, self._captured.joint
        given = dict(zip(own.forward_inputs, args, strict=True))
        saved_calls = self._splice(call, args, given)
        session.enter_gradients(graph, call.layer, CoverageStatus.UNCHECKED)
        graph.backward_checks += 1
        call.layer.checks += 1
        written = [given[node.inputs[0]] for node in own.mutations]
        call.durable -= set(map(storage_address, written))
        self._keep_for_backward(session, call, args)
        assert call.current is not None
        call.current.written = written
        for saved_call in saved_calls:
            if (forward := saved_call.graph) is not None and forward in session.coverage.tables:
                table = session.adopt(forward)
                layers = [saved_call.layer] if saved_call.layer else [*table.layers.values()]
                session.coverage.take_over(session.ledger, forward, layers)

    def _splice(self, call: Call, args: list[Any], given: dict[int, Any]) -> list[SavedCall]:
        assert self._captured is not None
        firsts, found = handed_to(args)
        parts = [part for _, part in found]
        call.symbols = symbols_of(self._captured.joint.bind_symbols(given), parts)
        sources = (firsts, [part[:2] for part in parts])
        if sources != self._spliced[0]:
            self.graph.joint, moved = splice(self._captured, parts, firsts, call.symbols)
            self._spliced, most = (sources, moved), self.graph.meter.most
            self.graph.meter, self.graph.hazards = HazardMeter(most), {}
        for (saved_call, _), moved_to in zip(found, self._spliced[1], strict=True):
            call.overwritten |= {moved_to[i]: value for i, value in saved_call.overwritten.items()}
        return [saved_call for saved_call, _ in found]
