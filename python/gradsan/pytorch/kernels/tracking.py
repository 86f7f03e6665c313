"""Follows the first calls of each shape of each kernel through both passes, and has one judged."""

import collections
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import CommunicatesError, ObstacleError, describe_failure
from gradsan.base.shield import contained, shielded
from gradsan.core.judge import KernelStatus
from gradsan.core.pace import Expense
from gradsan.pytorch.checks.events import EventCheck, EventDispatcher
from gradsan.pytorch.checks.facts import Fact, Finished, KernelNotJudged
from gradsan.pytorch.checks.failures import does_not_apply, unfinished
from gradsan.pytorch.internals.autograd import is_recomputing, sequence_number_of
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.collectives import COMMUNICATES, Listener
from gradsan.pytorch.internals.hooks.frames import Undo, unseen
from gradsan.pytorch.internals.hooks.functions import Before, class_of
from gradsan.pytorch.internals.hooks.groups import has_peers, is_distributed
from gradsan.pytorch.internals.hooks.nodes import (
    Done,
    after_backward,
    around_backward,
    number_of_wrapper,
    wrappers_among,
)
from gradsan.pytorch.internals.tensors import is_fake
from gradsan.pytorch.kernels.attribute_use import settle_attributes
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.communication import refuse_groups
from gradsan.pytorch.kernels.export import KernelCall
from gradsan.pytorch.kernels.kernel import NOT_ASKED, Kernel, kernel_of, status_of_obstacle
from gradsan.pytorch.kernels.overwrites import Graph, Overwrites
from gradsan.pytorch.kernels.probes import Probes
from gradsan.pytorch.kernels.surroundings import put_back, running_again
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

_FREE_SHAPES = 16  # of one kernel. In a job, further ones wait until its time pays for them
_MOST_CALLS = 512  # of one shape, that are followed while none of them has had a backward pass
_FIRST_PASSES = 3  # that are searched for nodes written in C++
_SMALL_NUMBER = 64  # A larger one may be a seed or a count, which makes no other case.
_CPP_NODE = "torch::autograd::CppNode<"


def shape_of(args: Iterable[Any], *, with_floats: bool = False) -> tuple[Any, ...]:
    """What makes two calls the same case."""

    def part(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            is_plain = arg.layout == torch.strided and not arg.is_nested
            return arg.dtype, arg.requires_grad, is_plain and (arg.shape, arg.is_contiguous())
        if isinstance(arg, tuple | list) and len(arg) <= _SMALL_NUMBER:
            return tuple(map(part, arg))
        is_small = isinstance(arg, int) and abs(arg) <= _SMALL_NUMBER
        is_small |= with_floats and isinstance(arg, float) and not math.isnan(arg)
        return arg if is_small or isinstance(arg, str | None) else type(arg)

    return tuple(map(part, args))


@dataclasses.dataclass(eq=False)
class _TrackedCall:
    kernel: Kernel
    case: tuple[Any, ...]
    overwrites: Overwrites
    kept: KeptCall | None = None
    is_refused: bool = True  # whether it cannot be made again
    listener: Listener | None = None  # in a distributed job, if it may be made again
    wrapper: int = -1  # the sequence number of what wraps its node, if anything does


class KernelTracker(EventCheck):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self.reruns = dispatcher.reruns
        self.under_dynamo: set[str] = set()  # the kernels whose forward it compiles by itself
        self.communicating: set[str] = set()  # the kernels of which any real call has
        self.wants: Callable[[Kernel, Any], bool] = lambda kernel, compiler: True
        self._calls: weakref.WeakKeyDictionary[Any, _TrackedCall] = weakref.WeakKeyDictionary()
        self._followed: collections.Counter[Any] = collections.Counter()  # by case
        self._shapes: collections.Counter[str] = collections.Counter()
        self._done: set[Any] = set()
        self._retried: set[Any] = set()  # A case whose check fails gets one more.
        self._kept_calls: dict[Any, list[weakref.ref[_TrackedCall]]] = {}
        self._finished: list[_TrackedCall] = []
        self._told: set[tuple[str, str]] = set()
        self._passes = 0

    def meet(self, name: str, reason: str = "", status: KernelStatus = KernelStatus.MET) -> None:
        if self.dispatcher.trusts(name):
            reason, status = "it is trusted", KernelStatus.EXCUSED
        reason = reason or ("it ran only between checks" if self.reruns else NOT_ASKED)
        if (name, reason) not in self._told:
            self._told.add((name, reason))
            self.enter([KernelNotJudged(name, status, reason)])

    def has_met(self, name: str) -> bool:
        return any(name == one for one, _ in self._told)

    def attempt(
        self, name: str, work: Callable[[], Any], also: Sequence[str] = (), case: Any = None
    ) -> Any:
        """A failure counts for the kernel, and `also` for those that wait for the same work."""

        def fail(error: Exception) -> None:
            for one in (name, *also):
                self._fail(one, case, error)

        with self.pace.charging(Expense.KERNELS):
            return shielded(work, fail, training.our_own, self.dispatcher.seconds)

    def _fail(self, name: str, case: Any, error: Exception) -> None:
        if does_not_apply(error):
            self.meet(name, describe_failure(error), status_of_obstacle(error))
            return
        self.enter([unfinished(error, name, repr(case))])
        if case in self._done and case not in self._retried:
            self._retried.add(case)
            self._done.remove(case)

    def is_new(self, name: str, case: Any) -> bool:
        """Whether to follow a call of this case."""
        if case in self._done or self._followed[case] >= _MOST_CALLS:
            return False
        if case not in self._followed:
            if self._shapes[name] >= _FREE_SHAPES and not self.pace.can_afford(Expense.KERNELS):
                if self.reruns:
                    self.meet(name, "there was no time for each shape", KernelStatus.EXCUSED)
                return False
            self._shapes[name] += 1
        self._followed[case] += 1
        return True

    def finish(self, case: Any) -> None:
        self._done.add(case)

    # ---- Forward ----

    def applying(self, node: Any, compiler: Any) -> Before | None:
        kernel = kernel_of(class_of(node))
        if kernel is None or not self.wants(kernel, compiler) or is_recomputing() or is_capturing():
            return None
        before = functools.partial(self._before_forward, kernel, weakref.ref(node), compiler)
        return without_function_modes(before)

    def _before_forward(
        self, kernel: Kernel, node: Any, compiler: Any, args: Sequence[Any], keywords: Any
    ) -> Callable[[Any], None] | None:
        def begin() -> _TrackedCall | None:
            if not any(node().needs_input_grad):
                return None
            self.meet(kernel.name)
            if training.is_traced() or self.dispatcher.trusts(kernel.name):
                return None
            case = (kernel.name, bool(compiler), shape_of(args, with_floats=self.reruns))
            if not self.is_new(kernel.name, case) or any(map(is_fake, args)):
                return None
            self.under_dynamo.update([kernel.name] if compiler else [])
            return self.attempt(
                kernel.name, lambda: self._follow(kernel, case, node(), compiler, args, keywords)
            )

        call = contained(begin, functools.partial(self._fail, kernel.name, None))
        if call is None:
            return None
        if call.listener:
            call.listener.start()
        return functools.partial(self._after_forward, call)

    def _after_forward(self, call: _TrackedCall, outputs: Any) -> None:
        def look() -> None:
            with unnoticed():
                call.overwrites.after_forward()
                if (kept := call.kept) is not None:
                    kept.on_outputs(outputs)

        self._stop_listening(call)
        self.attempt(call.kernel.name, look)
        call.wrapper = number_of_wrapper()

    def _stop_listening(self, call: _TrackedCall) -> None:
        if call.listener:
            call.listener.stop()
            if call.listener.has_heard:
                self.communicating.add(call.kernel.name)
                self.meet(call.kernel.name, COMMUNICATES, KernelStatus.EXCUSED)

    def _follow(
        self,
        kernel: Kernel,
        case: Any,
        node: Any,
        compiler: Any,
        args: Sequence[Any],
        keywords: Any,
    ) -> _TrackedCall:
        with unnoticed():
            call = self._calls[node] = _TrackedCall(
                kernel, case, Overwrites(kernel, args, self.dispatcher.optimizer_step)
            )
        if self.reruns:
            self.attempt(kernel.name, lambda: self._keep(call, node, compiler, args, keywords))
        return call

    def _keep(
        self, call: _TrackedCall, node: Any, compiler: Any, args: Sequence[Any], keywords: Any
    ) -> None:
        kernel, case = call.kernel, call.case
        if keywords:
            raise ObstacleError("it is called with keywords")
        refuse_groups(args)
        if kernel.name in self.communicating or (has_peers() and kernel.names_a_collective):
            raise CommunicatesError(COMMUNICATES)
        call.kept, call.is_refused = KeptCall(kernel, class_of(node), args, compiler), False
        call.listener = Listener() if is_distributed() else None
        # The last call's backward pass comes first, and is what an autotuner spoils. But the
        # last may have none.
        alive = [one for ref in self._kept_calls.get(case, ()) if (one := ref()) and one.kept]
        for other in alive[1:]:
            other.kept = None
        self._kept_calls[case] = [weakref.ref(one) for one in (*alive[:1], call)]

    # ---- Backward ----

    def backward(self, started: training.Pass) -> training.After | None:
        self._passes += not started.is_inner
        if self._passes <= _FIRST_PASSES:
            for name in {node.name() for node in started.nodes}:
                if name.startswith(_CPP_NODE) and not name.startswith(f"{_CPP_NODE}torch::"):
                    self.meet(name[len(_CPP_NODE) : -1].rpartition("::")[2], "it is written in C++")
        if not self._calls and started.is_inner:
            return None
        undos: list[Undo] = []
        if self._calls and not training.compiles_passes():
            nodes = started.nodes
            graph, present, wrappers = Graph(nodes), set(nodes), wrappers_among(nodes)
            for node, call in list(self._calls.items()):
                outer = node if node in present else wrappers.get(call.wrapper)
                if outer is not None:
                    del self._calls[node]
                    hook = functools.partial(self._hook, graph, outer, node, call, undos)
                    self.attempt(call.kernel.name, hook)
        return functools.partial(self._after_pass, started.is_inner, undos)

    def _hook(
        self, graph: Graph, outer: Any, node: Any, call: _TrackedCall, undos: list[Undo]
    ) -> None:
        """`outer` is what the graph holds: the node, or its wrapper."""
        with unnoticed():
            self.enter(list(call.overwrites.before_pass(graph, outer)), _shown_by(call.kept))
        for giver, slot, reader in graph.waiting_at(sequence_number_of(outer)):
            hear = functools.partial(_on_waiting, call, slot, reader)
            undos.append(after_backward(giver, hear))
        # Only a hook sees which outputs have no gradient, before zeros take their place. A wrapped
        # node runs no hook, but it has just one output.
        if outer is node:
            hook = functools.partial(self._before_backward, call)
            undos.append(node.register_prehook(hook).remove)
        start = functools.partial(self._start_backward, call, is_wrapped=outer is not node)
        undos.append(around_backward(node, start))

    @unseen
    def _before_backward(self, call: _TrackedCall, tangents: Sequence[Any]) -> None:
        def look() -> None:
            with unnoticed():
                call.overwrites.before_backward(tangents)
                if (kept := call.kept) is not None:
                    kept.on_tangents(tangents)

        self.attempt(call.kernel.name, look)

    def _start_backward(
        self, call: _TrackedCall, tangents: Sequence[Any], *, is_wrapped: bool
    ) -> Done:
        if is_wrapped:
            self._before_backward(call, tangents)
        if call.listener:
            call.listener.start()
        return functools.partial(self._after_backward, call)

    def _after_backward(self, call: _TrackedCall, gradients: Sequence[Any] | None) -> None:
        self._stop_listening(call)
        if gradients is None:
            return

        def look() -> None:
            with unnoticed():
                self.enter(list(call.overwrites.after_backward()), _shown_by(call.kept))
                if (kept := call.kept) is not None:
                    kept.on_gradients(gradients)

        self.attempt(call.kernel.name, look)
        self._finished.append(call)

    def _after_pass(self, is_inner: bool, undos: list[Undo], results: Any) -> None:
        for undo in undos:
            undo()
        finished, self._finished = ([], self._finished) if is_inner else (self._finished, [])
        judged: set[Any] = set()
        for call in finished if results is not None else ():
            kept = call.kept
            if not self.reruns or call.is_refused or call.kernel.name in self.communicating:
                self.finish(call.case)
            elif kept and kept.tangents and kept.varied and call.case not in self._done - judged:
                judge = functools.partial(self._judge, call, kept, is_second=call.case in judged)
                self.finish(call.case)
                judged.add(call.case)
                self.has_rerun = True
                self.enter(
                    self.attempt(call.kernel.name, judge, case=call.case) or [], KernelCall(kept)
                )

    def _judge(self, call: _TrackedCall, kept: KeptCall, *, is_second: bool) -> list[Fact]:
        if call.listener:
            call.listener.require_silence()
        if kept.compiler and has_peers():
            # Nothing is compiled while other ranks could wait for this one.
            if kept.draws:
                raise ObstacleError("its forward draws numbers in code that Dynamo compiles")
            kept.compiler = None
        with running_again(kept.device, draws=kept.draws), put_back(kept.others):
            for reason in settle_attributes(kept):
                self.meet(call.kernel.name, reason, KernelStatus.LEFT_OUT)
            probes = Probes(kept, self.dispatcher.optimizer_step)
            facts = list(probes.facts(is_second=is_second)) if kept.varied else []
        return facts if is_second else [*facts, Finished(call.kernel.name, repr(call.case))]


def _shown_by(kept: KeptCall | None) -> KernelCall | None:
    return None if kept is None else KernelCall(kept)


def _on_waiting(
    call: _TrackedCall, slot: int, reader: Any, gradients: Sequence[Any] | None
) -> None:
    call.overwrites.on_waiting(reader, gradients and gradients[slot])
