"""What the stand-ins for compiled code share.

The compiled code is called exactly once, outside every handler of ours.
"""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError
from gradsan.base.shield import contained
from gradsan.core.graph import Flag
from gradsan.core.judge import Look
from gradsan.pytorch.checks.recording import Recording, Subject
from gradsan.pytorch.checks.screen import foresee, is_small, screening_of
from gradsan.pytorch.checks.table import AT_MOMENT
from gradsan.pytorch.internals.codegen import Codegen
from gradsan.pytorch.internals.graph_hooks import Boxed
from gradsan.pytorch.internals.hooks import operators
from gradsan.pytorch.internals.tensors import is_batched, storage_address
from gradsan.pytorch.replay.calls import Call, Layer, Pass
from gradsan.pytorch.replay.tape import Tape
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.room import borrowing, start_cublas
from gradsan.pytorch.tensors.snapshots import snapshot_all

_HOST = torch.device("cpu")


def _device_of(args: Iterable[Any]) -> torch.device:
    devices = [arg.device for arg in args if isinstance(arg, Tensor) and not arg.is_cpu]
    return devices[0] if devices else _HOST


def new_call(session: Session, step: int, layer: Layer, due: Collection[str], args: Any) -> Call:
    return Call(
        step, layer, due, session.policy.watches, _device_of(args), session.optimizer_step()
    )


def parameter_addresses(args: Iterable[Any]) -> set[int]:
    return {
        storage_address(arg) for arg in args if type(arg) is torch.nn.Parameter and is_plain(arg)
    }


class Listener:
    """Part of graph_hooks.Listener. `find_session` gives the session that checks the graph now."""

    caches: Callable[[], contextlib.AbstractContextManager[Any]]

    def __init__(self, find_session: Callable[[], Session | None], program: fx.GraphModule) -> None:
        self._find_session = find_session
        self.graph = Recording(program)

    def fail(self, error: Exception) -> None:
        if session := self._find_session():
            session.fail(
                self.graph, AT_MOMENT["backward" if self.graph.trains else "forward"], error
            )

    def generated(self, codegen: Codegen, *, backward: bool) -> None:
        for name, kernels in codegen.kernels.items():
            self.graph.kernels.setdefault(name, []).extend(kernels)
        if self.graph.joint is not None:
            self.graph.joint.mark_stored(codegen.stored, backward=backward)

    def lost(self, error: Exception) -> None:
        self.graph.joint = None
        self.fail(error)

    def _keep_for_backward(self, session: Session, call: Call, args: list[Any]) -> None:
        """The compiled code frees and overwrites its arguments. So the pass is replayed now, or
        they are copied for a replay afterwards."""
        joint = self.graph.joint
        assert joint is not None
        if any(map(is_batched, args)):
            raise ObstacleError("its backward pass runs under vmap")
        inputs = dict(zip(joint.backward_inputs, args, strict=True))
        # The gradient must be that of the function which forward computed, before it wrote.
        inputs |= {index: value for index, value in call.overwritten.items() if index in inputs}
        perishable = {
            index: value
            for index, value in inputs.items()
            if isinstance(value, Tensor)
            and is_plain(value)
            and storage_address(value) not in call.durable
        }
        tape = Tape(joint, Flag.IN_BACKWARD, may_repeat=not call.watched)
        is_periodic = "forward" not in call.due and call.spare_after is None
        copied = sum([one.nbytes for one in perishable.values()])
        small, foreseen = is_small(joint, copied, is_periodic=is_periodic), None
        screening = session.policy.screens(call, is_small=small) and screening_of(joint, call)
        if screening:
            if any(joint.nodes[index].op.endswith("mm") for index in joint.products):
                start_cublas(call.device)
            try:
                call.current = Pass(inputs, tape)
                with operators.paused(), borrowing(call.device):
                    subject = Subject(self.graph, joint, call)
                    foreseen = foresee(subject, screening, copied, is_small=small)
            finally:
                call.current = None
        copies = not (screening and foreseen) or screening.screen.look == Look.COPIES
        kept = inputs | snapshot_all(perishable) if copies else {}
        call.current = Pass(kept, tape, foreseen=foreseen)

    def _run(
        self, session: Session, call: Call, moment: str, compiled: Boxed, args: list[Any]
    ) -> Sequence[Any]:
        current = call.current
        if current is None:
            return compiled(args)
        try:
            with contextlib.ExitStack() as stack:
                taping = contained(
                    lambda: _enter(stack, current.tape.recording()),
                    functools.partial(session.fail, self.graph, AT_MOMENT[moment], call=call),
                )
                results = compiled(args)
            current.results = [*results, *current.written]
            if taping:
                session.check(self.graph, call, moment)
            return results
        finally:
            call.current = None


def _enter(stack: contextlib.ExitStack, context: Any) -> bool:
    stack.enter_context(context)
    return True
