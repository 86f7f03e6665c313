"""The `kernel` check. A KernelTracker has the eager kernels, and this reaches those inside a
compiled graph, by running Dynamo's graph eagerly.

In a distributed job, that waits until both passes of the compiled code have communicated nothing.
"""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import CommunicatesError, ObstacleError
from gradsan.core.judge import KernelStatus
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.checks.sides import results_of, run_side
from gradsan.pytorch.checks.users_code import refuse_users_code
from gradsan.pytorch.internals.graph_hooks import Boxed
from gradsan.pytorch.internals.hooks import origins, training
from gradsan.pytorch.internals.hooks.collectives import COMMUNICATES, Listener
from gradsan.pytorch.internals.hooks.frames import Undo
from gradsan.pytorch.internals.hooks.groups import is_distributed
from gradsan.pytorch.kernels.communication import refuse_groups
from gradsan.pytorch.kernels.kernel import Kernel
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.kernels.surroundings import running_again
from gradsan.pytorch.kernels.tracking import KernelTracker, shape_of
from gradsan.pytorch.replay.calls import KeptArguments
from gradsan.pytorch.replay.runnable import runnable
from gradsan.pytorch.tensors.modes import ambient_modes, is_capturing, unnoticed


@dataclasses.dataclass
class _Waiting:
    """A call of a graph that is run again after its backward pass."""

    arguments: KeptArguments
    modes: Callable[[], Any]
    listener: Listener = dataclasses.field(default_factory=Listener)
    had_forward: bool = False
    had_backward: bool = False


class KernelCheck(KernelTracker):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self._names = weakref.WeakKeyDictionary[fx.GraphModule, list[str]]()
        self._aten = weakref.WeakKeyDictionary[fx.GraphModule, bool]()
        self._waiting = weakref.WeakKeyDictionary[fx.GraphModule, _Waiting]()
        self._communicating: weakref.WeakSet[fx.GraphModule] = weakref.WeakSet()

    def _names_in(self, program: fx.GraphModule) -> list[str]:
        """An operator that has a backward of its own was met when it was traced."""
        if program not in self._names:
            kernels = [
                one for one in map(Kernel, origins.traced_into(program)) if not one.is_pytorchs
            ]
            names = [kernel.name for kernel in kernels]
            for kernel in kernels:
                if kernel.origin.has_collectives:
                    self.meet(kernel.name, COMMUNICATES, KernelStatus.EXCUSED)
                else:
                    self.meet(kernel.name)
            operators = dict.fromkeys(map(origins.operator_name, origins.foreign_calls(program)))
            names += filter(self.has_met, operators)
            self._names[program] = names or ["a compiled graph's operators"] * bool(operators)
        return self._names[program]

    def _is_aten(self, program: fx.GraphModule) -> bool:
        """Then its Functions can be judged with none of the user's code."""
        if program not in self._aten:
            self._aten[program] = False
            with contextlib.suppress(ObstacleError):
                refuse_users_code(program)
                self._aten[program] = self.dispatcher.tapes
        return self._aten[program]

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        names = self._names_in(program)
        if kernels := list(filter(self.has_met, names)):
            self.dispatcher.hear("holding", kernels, args)
        if not names or is_capturing() or program in self._waiting:
            return
        if all(map(self.dispatcher.trusts, names)) or not (self.reruns or self._is_aten(program)):
            return
        case = (id(program), shape_of(args))
        if self.is_new(names[0], case):
            self.finish(case)
            self._attempt(program, lambda: self._begin(program, args))

    def _attempt(self, program: fx.GraphModule, work: Callable[[], None]) -> None:
        self.attempt(self._names[program][0], work, also=self._names[program][1:])

    def _begin(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        constants = [(node.args, dict(node.kwargs)) for node in origins.foreign_calls(program)]
        try:
            refuse_groups([*args, *constants])
        except CommunicatesError as error:  # Its kernels need not be collectives for that.
            raise ObstacleError(*error.args) from None
        if not is_distributed():
            self._run(program, args, ambient_modes())
            return
        self._refuse_communication(program)
        with unnoticed():
            arguments = KeptArguments([*map(_as_plain_leaf, args)])
        self._waiting[program] = _Waiting(arguments, ambient_modes())

    def _refuse_communication(self, program: fx.GraphModule) -> None:
        if program in self._communicating:
            raise ObstacleError("its compiled graph communicates with other ranks")
        if self.communicating.intersection(self._names[program]):
            raise CommunicatesError(COMMUNICATES)

    def running(self, program: fx.GraphModule, backward: bool) -> Callable[[Boxed], Boxed] | None:
        waiting = self._waiting.get(program)
        if waiting is None or (waiting.had_forward and not backward):
            return None

        def listened_to(compiled: Boxed, args: list[Any]) -> Sequence[Any]:
            waiting.listener.start()
            try:
                results = compiled(args)
            finally:
                waiting.listener.stop()
            waiting.had_forward = True
            waiting.had_backward |= backward
            return results

        return lambda compiled: functools.partial(listened_to, compiled)

    def _after_pass(self, is_inner: bool, undos: list[Undo], results: Any) -> None:
        super()._after_pass(is_inner, undos, results)
        if is_inner or training.thread.is_ours or not self._waiting:
            return
        has_ended = results is not None
        due = [k for k, one in self._waiting.items() if has_ended and one.had_backward]
        if training.compiles_passes():
            due = list(self._waiting)
        for program, waiting in [(one, self._waiting.pop(one)) for one in due]:
            self._attempt(program, functools.partial(self._resume, program, waiting))

    def _resume(self, program: fx.GraphModule, waiting: _Waiting) -> None:
        if waiting.listener.has_heard:
            self._communicating.add(program)
        self._refuse_communication(program)
        waiting.listener.require_silence()
        if not waiting.had_backward:
            raise ObstacleError("compiled autograd hides whether its backward communicates")
        with unnoticed():
            args = waiting.arguments.restored()
        self._run(program, args, waiting.modes)

    def _run(self, program: fx.GraphModule, args: Sequence[Any], modes: Callable[[], Any]) -> None:
        devices = (one.device for one in args if isinstance(one, Tensor))
        device = max(devices, key=lambda one: one.type != "cpu", default=torch.device("cpu"))
        reruns, had_rerun = self.reruns, self.has_rerun
        with contextlib.ExitStack() as stack:
            stack.callback(vars(self).update, reruns=reruns, has_rerun=had_rerun or reruns)
            self.reruns = True
            stack.enter_context(running_again(device, draws=True))
            stack.enter_context(training.our_own(self.dispatcher.only(self)))
            run = stack.enter_context(runnable(program))
            with modes(), origins.as_functions_again():
                side = run_side(run, args, wide=False)
            trained = {
                k: one
                for k, one in enumerate(side.outputs)
                if isinstance(one, Tensor) and one.requires_grad
            }
            results_of(side, {place: noise_like(one, place) for place, one in trained.items()})


def _as_plain_leaf(arg: Any) -> Any:
    """So that a parameter is copied too: FSDP frees its memory before the backward pass ends."""
    is_parameter = type(arg) is torch.nn.Parameter
    return arg.detach().requires_grad_(arg.requires_grad) if is_parameter else arg
