"""The `operator` check."""

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, fx
from torch.nn import Parameter
from torch.optim import Optimizer

from gradsan.base.errors import OutOfTimeError, SignalError, describe_failure
from gradsan.base.shield import contained, shielded
from gradsan.core.judge import CoverageStatus
from gradsan.core.operators import Rounds
from gradsan.core.pace import Expense
from gradsan.pytorch.checks.events import EventCheck, EventDispatcher
from gradsan.pytorch.checks.facts import (
    Behind,
    Fact,
    Hooked,
    KernelNotJudged,
    NotJudged,
    Unfinished,
)
from gradsan.pytorch.checks.failures import does_not_apply, status_after, unfinished
from gradsan.pytorch.internals.autograd import is_recomputing, running_node
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import operators, training
from gradsan.pytorch.internals.hooks.functions import Before, class_of
from gradsan.pytorch.internals.hooks.groups import place_in_group
from gradsan.pytorch.internals.hooks.nodes import function_of, is_compiled
from gradsan.pytorch.internals.hooks.origins import may_be_a_kernel
from gradsan.pytorch.internals.tensors import is_fake
from gradsan.pytorch.kernels.kernel import Kernel, kernel_of, status_of_obstacle
from gradsan.pytorch.operators.coverage import PassCoverage, Splits, labels_of
from gradsan.pytorch.operators.hearing import Heard, Hearing
from gradsan.pytorch.operators.hooks import HookWatch
from gradsan.pytorch.operators.judging import Judging
from gradsan.pytorch.operators.libraries.call import LibraryCall
from gradsan.pytorch.operators.libraries.sites import LibraryCalls
from gradsan.pytorch.operators.links import Case, Links, has_a_parameter
from gradsan.pytorch.operators.schedule import Schedule
from gradsan.pytorch.operators.second_order.awaiting import Awaiting, Occurrence
from gradsan.pytorch.operators.second_order.findings import Waiting
from gradsan.pytorch.operators.second_order.judging import SecondOrder
from gradsan.pytorch.operators.second_order.periods import Time
from gradsan.pytorch.operators.second_order.wanted import Wanted
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

_MOST_FAILURES = 2  # of one case in one turn


@contextlib.contextmanager
def _as_our_own() -> Iterator[None]:
    with unnoticed(), training.our_own():
        yield


def _has_no_data(tensor: Tensor) -> bool:
    return tensor.is_meta or is_fake(tensor)


class _Pass(NamedTuple):
    links: Links
    judging: Judging
    second_order: SecondOrder | None  # if it creates a graph
    occurrence: Occurrence | None  # likewise


class OperatorCheck(EventCheck):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self._names = dispatcher.names
        self._rounds = Rounds(self.pace, Expense.OPERATORS, place_in_group)
        self._libraries, self._wanted = LibraryCalls(), Wanted()
        self._awaiting = Awaiting(self._wanted)
        self._hearing = Hearing(self._attempt, self._rounds, self._wanted.wants)
        self._schedule = Schedule(dispatcher, self._rounds, self._awaiting)
        self._hooks = HookWatch(lambda place: self.enter([Hooked(place)]))
        self._passes: list[_Pass] = []  # that are followed now, each from a thread of its own
        self._seconds = 0.0  # of work, since the last pass
        self._kernels: set[str] = set()
        self._differentiated: set[str] = set()  # among those
        self._thread = threading.get_ident()  # that is listened to between passes
        self._held: tuple[Sequence[str], list[Tensor]] = (), []  # by a graph, with its leaves
        self._splits, self._waiting = Splits(), Waiting()

    # ---- Work ----

    def _attempt(self, case: Case, work: Callable[[], Any]) -> Any:
        def timed() -> Any:
            if self._seconds > self.dispatcher.seconds:
                raise OutOfTimeError("the calls of one pass took longer than the time limit")
            return work()

        if case.obstacle:
            return None
        start, fail = time.perf_counter(), functools.partial(self._fail, case)
        result = shielded(timed, fail, _as_our_own, self.dispatcher.seconds, is_brief=True)
        seconds = time.perf_counter() - start
        self._seconds += seconds
        case.turn.seconds += seconds
        self._rounds.spend(seconds, is_fixed=not case.name)
        return result

    def _fail(self, case: Case, error: Exception) -> None:
        case.failures += 1
        case.is_settled = case.failures >= _MOST_FAILURES
        if isinstance(error, SignalError):
            return
        if does_not_apply(error):
            case.obstacle = describe_failure(error)
            if case.is_kernel:
                fact = KernelNotJudged(case.name, status_of_obstacle(error), case.obstacle)
                self._enter_as("kernel", [fact])
            return
        case.has_failed = True
        case.status = case.status if case.status == CoverageStatus.JUDGED else status_after(error)
        self.enter([unfinished(error, case.name, str(id(case)))])
        if case.name and not case.is_settled:
            self._schedule.look()

    def _enter_as(self, check: str, facts: Sequence[Fact], *call: Any) -> None:
        """Where `kernel` runs a Function again, its tape serves only its second derivative."""
        if check != "kernel" or not self.dispatcher.reruns:
            self.dispatcher.enter(check, facts, *call)

    def _is_listening(self) -> bool:
        return not (is_recomputing() or is_capturing() or training.is_traced())

    # ---- Forward ----

    @without_function_modes
    def operating(self, op: Any, args: Any, kwargs: Any) -> Callable[[Any], None] | None:
        tensors = [one for one in args if isinstance(one, Tensor)]
        if not self._is_listening() or any(map(_has_no_data, tensors)):
            return None
        # FSDP lets a module hold the whole of a parameter only for its forward pass.
        self._names.learn(tensors)
        is_trusted = self.dispatcher.trusts(op.name().partition(".")[0])
        after = self._hearing.operating(op, args, kwargs, is_trusted=is_trusted)
        return without_function_modes(after)

    def applying(self, node: Any, compiler: Any) -> Before | None:
        for one in list(self._passes):
            if one.second_order:
                one.second_order.applying()
        kernel = kernel_of(class_of(node))
        if kernel is None or not self._is_listening():
            return None
        if kernel.name not in self._kernels:
            self._kernels.add(kernel.name)
            self._schedule.look()
        if not self._schedule.follows and kernel.name in self._differentiated:
            return None
        return without_function_modes(
            functools.partial(self._before_function, kernel, weakref.ref(node))
        )

    def _before_function(
        self, kernel: Kernel, node: Any, args: Sequence[Any], keywords: Any
    ) -> Any:
        if not any(node().needs_input_grad) or any(map(is_fake, args)):
            return None
        if kernel.name not in self._differentiated:
            # It may be called only now and then, so this very call is heard.
            self._differentiated.add(kernel.name)
            self._schedule.look()
            if threading.get_ident() == self._thread and not training.is_in_a_pass():
                operators.start()
        tapes = operators.hears_this_thread() and not keywords
        tapes &= self.dispatcher.tapes and not self.dispatcher.trusts(kernel.name)
        self._names.learn(args)
        return without_function_modes(self._hearing.applying(kernel, node(), args, tapes=tapes))

    def hooking(self, tensor: Tensor) -> None:
        self._hooks.add(tensor)

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        if self._schedule.follows:
            self._libraries.calling(program, args)

    def holding(self, kernels: Sequence[str], args: Sequence[Any]) -> None:
        if self._schedule.follows or not self._kernels.issuperset(kernels):
            self._kernels.update(kernels)
            self._enter_held()
            trained = [one for one in args if isinstance(one, Tensor) and one.requires_grad]
            leaves = [one for one in trained if one.is_leaf]
            leaves += training.leaves_among(training.nodes_under(trained))
            self._held = kernels, leaves

    def _enter_held(self) -> None:
        """Not at once, since the graph's call may give a leaf the name of its variable."""
        (kernels, leaves), self._held = self._held, ((), [])
        if kernels:
            named = self._named(dict(enumerate(leaves)), has_parameters=has_a_parameter(leaves))
            labels = labels_of(named.values())
            self.enter([Behind(one, labels, None, self.dispatcher.trusts(one)) for one in kernels])

    # ---- Backward ----

    def backward(self, started: training.Pass) -> training.After | None:
        self._enter_held()
        within = running_node() if started.is_inner else None
        if started.is_inner:
            outer = [one for one in list(self._passes) if one.links.has(within)]
            return self._follow(outer[0], started, within) if outer else None
        # A graph of compiled autograd's has all of eager code's backward too.
        is_compiled_whole = training.compiles_passes()
        is_elsewhere = is_compiled_whole or is_capturing()
        if is_elsewhere or not self._schedule.follows:
            self._schedule.unfollowed_passes += not is_elsewhere
            self._schedule.has_other_passes |= is_elsewhere
            operators.stop()
            if is_compiled_whole:
                self._awaiting.uses.unhook(started)
                self._waiting.uses.unhook(started)
                return functools.partial(self._enter_second_derivatives, started)
            if is_elsewhere:
                return None
            return functools.partial(self._after_unfollowed_pass, started, self._occur(started))
        own = self._new_pass(started)
        start = time.perf_counter()
        after = self._follow(own, started, None)
        self._rounds.spend(time.perf_counter() - start, is_fixed=True)
        self._passes.append(own)
        # Only a pass that is itself differentiated, or a Function, makes further nodes. A compiled
        # graph may be about to compile its backward.
        functions = [one for one in map(function_of, started.nodes) if one is not None]
        if started.creates_graph or not all(map(is_compiled, functions)):
            operators.start()
        else:
            (operators.stop if functions else operators.mute)()
        return functools.partial(self._after_pass, own, started, after)

    def _new_pass(self, started: training.Pass) -> _Pass:
        step, name_of = self.dispatcher.optimizer_step, self._names.name_of
        second_order = None
        if started.creates_graph:
            second_order = SecondOrder(
                started, self._attempt, self._waiting, name_of, self._weight_test(), step
            )
        judging = Judging(self._attempt, self._enter_as, name_of, step, started.creates_graph)
        return _Pass(Links(), judging, second_order, self._occur(started))

    def _occur(self, started: training.Pass) -> Occurrence | None:
        if not started.creates_graph:
            return None
        now = Time(self.dispatcher.counter.steps, self.dispatcher.counter.all_passes - 1)
        return self._awaiting.begin(started, now, self._schedule.follows)

    def _enter_second_derivatives(self, started: training.Pass, results: Any) -> None:
        if started.accumulates and not started.creates_graph:
            self._hearing.count_anew()
        self._awaiting.after_pass(started, self._weight_test)
        for finding in self._waiting.due(started, results):
            self.dispatcher.enter(finding.check, [finding.fact])

    def _after_unfollowed_pass(
        self, started: training.Pass, occurrence: Occurrence | None, results: Any
    ) -> None:
        self._enter_second_derivatives(started, results)
        if occurrence:
            self._awaiting.end(occurrence, results, (), ())
        self._schedule.after_unfollowed_pass()
        self._plan()

    def _follow(self, own: _Pass, started: training.Pass, within: Any) -> training.After:
        stack, second_order = contextlib.ExitStack(), own.second_order if within is None else None
        calls: list[Heard] = []  # that are differentiated twice

        def case_of(node: Any) -> Case | None:
            function = function_of(node)
            kernel = kernel_of(function) if function and may_be_a_kernel(function) else None
            if function and is_compiled(function):
                hear = functools.partial(self._on_library_call, own.judging)
                stack.callback(self._libraries.follow(node, hear))
            is_twice = second_order is not None and node in started.needed
            node, heard = self._hearing.heard_of(node, kernel)
            if heard and is_twice:
                calls.append(heard)
                self._wanted.reopen(heard)
            if heard and heard.case.is_kernel and self.dispatcher.reruns and not second_order:
                heard.case.is_settled = True
            if heard and heard.call and not heard.case.is_settled:
                stack.callback(own.judging.follow(heard, node, has_all=not started.inputs))
                if second_order:
                    stack.callback(second_order.follow(heard, node))
            return heard.case if heard else None

        with stack:
            own.links.open(started, case_of, within)
            stack.callback(own.links.close)
            if within is None:
                stack.callback(self._hooks.during_pass(own.links.leaves.values()))
            if second_order and own.occurrence:
                stack.callback(second_order.listen())
                self._awaiting.on_calls(own.occurrence, calls)
            undo = stack.pop_all()
        return lambda results: undo.close()

    def _on_library_call(self, judging: Judging, call: LibraryCall) -> None:
        def judge() -> None:
            if (heard := self._hearing.library_call(call)).case.is_open:
                judging.on_library_call(heard, call)

        if not self.dispatcher.trusts(call.forward.name()):
            contained(judge, self.dispatcher.missed)

    def _after_pass(
        self, own: _Pass, started: training.Pass, undo: training.After, results: Any
    ) -> None:
        undo(results)
        self._passes.remove(own)
        operators.mute()
        try:
            own.judging.finish(has_ended=results is not None)
            self._enter_second_derivatives(started, results)
            if (twice := own.second_order) and own.occurrence:
                if results is not None:
                    twice.finish(results)
                self._awaiting.end(own.occurrence, results, twice.suspects, twice.skipped)
            if results is not None:
                self._seconds = 0
                self.enter(self._attempt(Case(""), lambda: self._account(own)) or [])
        finally:
            self._seconds = 0
            self._hearing.after_pass()
            self._libraries.forget()
            self._rounds.spend(operators.take_seconds(), is_fixed=True)
            self._plan()

    def _weight_test(self) -> Callable[[Tensor], bool]:
        """Beside parameters, a leaf that has no name and no optimizer is an input."""
        held, name = self._schedule.held(), self._names.get
        return lambda leaf: isinstance(leaf, Parameter) or id(leaf) in held or bool(name(leaf))

    def _named(self, leaves: dict[int, Tensor], *, has_parameters: bool) -> dict[int, str]:
        counts = self._weight_test()
        chosen = {k: one for k, one in leaves.items() if counts(one) or not has_parameters}
        return {place: self._names.name_of(one) for place, one in chosen.items()}

    def _account(self, own: _Pass) -> list[Fact]:
        # A pass inside a Function's forward is a part of that.
        has_parameters = own.links.has_parameters or self._hearing.is_taping
        named = self._named(own.links.leaves, has_parameters=has_parameters)
        coverage = PassCoverage(own.links, own.judging, named)
        judged = coverage.having(CoverageStatus.JUDGED)
        self._schedule.on_pass(coverage.statuses, judged, has_zeros=own.judging.has_met_zeros)
        step, trusts = self.dispatcher.optimizer_step, self.dispatcher.trusts
        return [*coverage.facts(step, trusts, self._splits)]

    # ---- Between passes ----

    def _plan(self) -> None:
        if not training.is_in_a_pass():
            self._thread = threading.get_ident()
            if self._schedule.plan():
                self._hearing.new_step()
            (operators.start if self._schedule.follows else operators.stop)()

    def given(self, optimizer: Optimizer) -> None:
        self._schedule.on_step(optimizer)
        self._awaiting.on_step()

    def done(self, optimizer: Optimizer) -> None:
        if not training.compiles_passes():
            self._plan()

    def ended(self, was_stopped: bool) -> None:
        self._enter_held()
        self._schedule.follows = False
        operators.stop()
        if labels := labels_of(self._schedule.missed()):
            self.enter([NotJudged(labels, CoverageStatus.UNCHECKED)])
        if not self.dispatcher.counter.has_optimizer:
            self._awaiting.on_step()
        for place in self._awaiting.unjudged():
            line = " at {}:{}".format(*place) if place else ""
            reason = f"the pass with create_graph=True{line} came too seldom to be judged"
            self.enter([Unfinished(CoverageStatus.UNCHECKED, reason, part=str(place))])
