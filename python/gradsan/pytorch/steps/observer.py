"""Follows a job's backward passes and optimizer steps, and applies the rules at those that are due.

A step is some backward passes and the optimizer steps that follow them. At one that is not due,
nothing waits for the device.
"""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from gradsan.base.shield import contained, deferring_signals
from gradsan.core.steps import PATIENCE_STEPS, can_afford, step_is_due
from gradsan.pytorch.checks.facts import Fact, Note, StepSeen
from gradsan.pytorch.checks.failures import unfinished
from gradsan.pytorch.internals.taps import checkpoints, training
from gradsan.pytorch.internals.taps.frames import passed_over, unseen
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.internals.taps.scaling import Clip
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.calls import EagerCalls, modules_behind, uses_in_graph
from gradsan.pytorch.steps.cleared import CLEARED, Cleared
from gradsan.pytorch.steps.clipping import Clipping
from gradsan.pytorch.steps.counting import StepCounter
from gradsan.pytorch.steps.findings import Line, users_line
from gradsan.pytorch.steps.frozen import FROZEN_MOVES
from gradsan.pytorch.steps.nonfinite import NON_FINITE
from gradsan.pytorch.steps.reach import NO_GRADIENT, STALE, Reach
from gradsan.pytorch.steps.recomputes import Recomputes
from gradsan.pytorch.steps.replicas import Replicas
from gradsan.pytorch.steps.sums import NARROW, Sums, can_round_away
from gradsan.pytorch.steps.uncleared import UNCLEARED, Uncleared
from gradsan.pytorch.steps.updates import Updates
from gradsan.pytorch.steps.values import is_nonzero
from gradsan.pytorch.tensors.modes import aside, is_capturing

# Of one step. A job that has no optimizer never ends its first.
_MOST_PASSES = 4096
_UNHEARD_PASSES = (
    "An optimizer was given gradients from no backward pass that gradsan heard of, so its kernels "
    "and its steps were not checked. That happens when a script calls autograd's engine itself, or "
    "uses torch.func. Check once with loss.backward()."
)


class Observer:
    """`enter` gets what is found. With `every`, steps are checked whatever that costs."""

    def __init__(
        self,
        enter: Callable[[list[Fact]], None],
        every: int | None,
        hear_of_device: Callable[[torch.device], None],
    ) -> None:
        self._enter, self._every, self._hear_of_device = enter, every, hear_of_device
        self._names, self._count = Names(), StepCounter()
        self._sums = Sums(self._name_of, self._names.holder_of)
        self._clipping, self._updates = Clipping(self._name_of), Updates(self._name_of)
        self._cleared, self._uncleared = Cleared(self._name_of), Uncleared(self._name_of)
        self._reach, self._replicas = Reach(self._names), Replicas(self._names)
        self._recomputes = Recomputes()
        self._calls = EagerCalls(self._hear_of_call, self._hear_of_detach)
        self._is_due, self._was_due = True, False  # this step, and the one before
        self._spent, self._start = 0.0, time.perf_counter()
        self._line: Line | None = None  # of the latest backward pass
        self._cut: tuple[Line | None] | None = None  # while a checkpoint that cuts is running
        self._ends_after_pass = self._has_missed_passes = False
        self._is_scanning = self._follows_gradients = False  # in the update that is under way
        self._rules: set[str] = set()  # that have had something to look at
        self._trained: list[int] = []  # the ids of the latest pass's leaves

    @property
    def optimizer_step(self) -> int:
        """The step that is under way, from 0. With no optimizer, each backward pass is one."""
        return self._count.current

    @property
    def steps_seen(self) -> int:
        """How many have had a backward pass."""
        return self._count.seen

    def _name_of(self, parameter: Tensor) -> str:
        self._names.learn([parameter])
        return self._names.get(parameter) or f"a tensor of shape {list(parameter.shape)}"

    def _look(self, work: Callable[[], Iterable[Fact] | None], *, is_scan: bool = False) -> None:
        def look() -> None:
            with aside():
                facts = list(work() or ())
            if facts:
                self._enter(facts)

        def fail(error: Exception) -> None:
            self._enter([unfinished(error)])

        start = time.perf_counter()
        with deferring_signals():
            contained(look, fail)
        if is_scan:
            self._updates.spend(time.perf_counter() - start)
        else:
            self._spent += time.perf_counter() - start

    def _can_afford(self) -> bool:
        return bool(self._every or can_afford(self._spent, time.perf_counter() - self._start))

    @property
    def _is_looking(self) -> bool:
        return self._is_due and not is_capturing() and not training.is_traced()

    # ---- Forward ----

    def saving(self, tensor: Tensor) -> checkpoints.Again | None:
        return self._sampled(tensor, is_output=False) if self._is_looking else None

    def _sampled(self, tensor: Any, *, is_output: bool) -> checkpoints.Again | None:
        found: list[Any] = []
        self._rules.add("recompute-differs")
        self._look(lambda: found.append(self._recomputes.hear(tensor, is_output=is_output)))
        again = found[0] if found else None
        return again and (lambda second: self._look(lambda: again(second)))

    def checkpointing(self, node: Any) -> Any:
        """Hears of a reentrant checkpoint."""
        return functools.partial(self._before_checkpoint, node) if self._is_looking else None

    def _before_checkpoint(self, node: Any, args: Sequence[Any], _: Any) -> Callable[[Any], None]:
        if any(node.needs_input_grad):
            return functools.partial(self._after_checkpoint, node)
        self._look(lambda: self._hear_of_cut(args[0]))
        return self._after_cut

    def _hear_of_cut(self, function: Any) -> None:
        line = users_line(checkpoints.callers_of_checkpoint())
        self._cut = (line,)
        for module in modules_behind(function):
            self._reach.hear_of_cut(module, line)

    def _after_cut(self, outputs: Any) -> None:
        self._cut = None

    def _after_checkpoint(self, node: Any, outputs: Any) -> None:
        agains = [self._sampled(one, is_output=True) for one in tree_leaves(outputs)]
        original = node.run_function

        @unseen
        def compare(outputs: Any) -> None:
            for again, one in zip(agains, tree_leaves(outputs), strict=False):
                if again:
                    again(one)

        @passed_over
        def recompute(*args: Any) -> Any:
            outputs = original(*args)
            compare(outputs)
            return outputs

        node.run_function = recompute

    def _hear_of_call(self, module: Module) -> None:
        if self._cut is not None:
            self._reach.hear_of_cut(module, self._cut[0])
        self._reach.hear_of_call(module)

    def _hear_of_detach(self, leaves: list[Tensor]) -> None:
        self._reach.hear_of_detach(leaves, users_line())

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        """Hears of each call of a compiled graph that trains."""
        self._notice_unheard_update()
        if self._is_looking:
            self._look(lambda: self._hear_of_graph(program, args))

    def _hear_of_graph(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        self._reach.hear_of_graph(args)
        if self._reach.wants_calls and any(map(self._reach.is_starved, args)):
            for parameter, line in uses_in_graph(program, args, self._reach.is_starved):
                self._reach.hear_of_use(parameter)
                self._reach.hear_of_detach([parameter], line)

    # ---- Backward ----

    def _notice_unheard_update(self) -> None:
        if self._count.passes and not training.is_in_a_pass() and self._count.has_stepped_unheard():
            self._end_step()
            if self._updates.can_afford:
                self._look(
                    lambda: self._updates.between(
                        self._known_weights(), self.steps_seen, self._line
                    ),
                    is_scan=True,
                )

    def backward(
        self, started: training.Pass, nodes: Callable[[], list[Any]]
    ) -> training.After | None:
        if not started.is_inner:
            self._notice_unheard_update()
            if not self._count.passes and self._was_due:
                self._replicas.forget_passes()
                self._cleared.forget()
            self._count.begin_pass()
        if self._is_due and (self._count.passes > _MOST_PASSES or not self._can_afford()):
            self._stop_looking()
        follows = not started.is_inner and not is_capturing() and self._uncleared.is_following()
        if follows:
            self._look(self._uncleared.before_pass)
        if not self._is_looking:
            return None if started.is_inner else lambda results: self._end_pass(follows)
        if started.accumulates and not started.is_inner:
            self._calls.stop()
        handles: list[Any] = []
        leaves: list[Tensor] = []

        def hook() -> None:
            if not started.is_inner:
                self._line = users_line()
                self._clipping.forget()
                self._sums.before_pass()
            for node in filter(training.is_accumulator, nodes()) if started.accumulates else ():
                leaves.append(leaf := node.variable)
                if can_round_away(leaf) and not training.compiles_passes():
                    handles.append(node.register_prehook(functools.partial(self._add, leaf)))

        self._look(hook)
        return functools.partial(self._after_pass, started.is_inner, follows, leaves, handles)

    @unseen
    def _add(self, leaf: Tensor, gradients: Sequence[Any]) -> None:
        self._look(lambda: self._sums.add(leaf, gradients))

    def _after_pass(
        self, is_inner: bool, follows: bool, leaves: list[Tensor], handles: list[Any], results: Any
    ) -> None:
        for handle in handles:
            handle.remove()
        if results is not None:
            self._look(lambda: self._hear_of_leaves(leaves))
        if results is not None and not is_inner:
            self._look(lambda: self._judge_pass(leaves))
        if not is_inner:
            self._end_pass(follows)

    def _end_pass(self, follows: bool) -> None:
        if follows:
            self._look(self._uncleared.after_pass)
        self._count.end_pass()
        if self._ends_after_pass:
            self._end_step()

    def _hear_of_leaves(self, leaves: list[Tensor]) -> None:
        self._reach.hear_of_leaves(leaves)
        self._count.hear_of_optimizers(self._reach.optimizers, set(map(id, leaves)))
        self._cleared.after_pass(leaves)
        for device in {one.device for one in leaves if not one.is_meta}:
            self._hear_of_device(device)

    def _judge_pass(self, leaves: list[Tensor]) -> Iterator[Fact]:
        step = self.optimizer_step
        self._sums.after_pass()
        self._replicas.after_pass(leaves, self._line)
        yield from self._recomputes.judge(step)
        is_first = self._count.passes == 1 or not self._count.has_optimizer
        is_due = step_is_due(step, self._every or 0) or self._updates.can_afford
        if not self._count.has_heard_optimizer and is_first and is_due:
            weights = [one for one in leaves if isinstance(one, Parameter)]
            self._trained = list(map(id, weights)) or self._trained
            self._rules.update([NON_FINITE] * bool(weights))
            start = time.perf_counter()
            yield from self._updates.between(weights, step, self._line)
            self._updates.spend((time.perf_counter() - start) * bool(step))

    # ---- The update ----

    def clipping(self, clip: Clip) -> None:
        if self._is_looking:
            self._look(lambda: self._clipping.hear(clip))

    def unscaling(self, optimizer: Optimizer, scale: Tensor) -> None:
        if self._is_looking:
            self._rules.add("clipped-while-scaled")
            held, step = parameters_of(optimizer), self._count.steps
            self._look(lambda: self._clipping.judge(held, scale, step))

    def _update_under_way(self) -> tuple[int, bool]:
        """Its step, and whether that is checked. A second optimizer comes after the step's end."""
        if self._count.passes or not self._count.steps:
            return self._count.steps, self._is_looking
        return self._count.steps - 1, self._was_due and not is_capturing()

    def _is_new(self, optimizer: Optimizer) -> bool:
        """Or under suspicion. A sweep's models may each come and go between two checked steps."""
        return self._uncleared.wants(optimizer) and self._can_afford()

    def starting(self, optimizer: Optimizer, has_closure: bool) -> None:
        if is_capturing():
            self._is_scanning = False
            return
        step, is_due = self._update_under_way()
        if has_closure:
            step, is_due = self._count.steps, self._is_looking
        self._is_scanning = is_due or self._updates.can_afford or self._is_new(optimizer)

        def before() -> None:
            self._updates.before(optimizer, step, is_due=is_due)
            if is_due and not training.is_in_a_pass():
                self._cleared.before_update(optimizer)
                self._reach.before_update(parameters_of(optimizer) if not has_closure else ())

        if self._is_scanning:
            self._look(before, is_scan=not is_due)

    def given(self, optimizer: Optimizer) -> None:
        if is_capturing():
            return
        if self._count.hear_of_step(optimizer) and not self._has_missed_passes:
            self._look(lambda: self._judge_step_without_pass(optimizer))
        if self._replicas.has_suspects:
            self._look(lambda: self._replicas.before_step(optimizer))
        step, is_due = self._update_under_way()
        is_outside = not training.is_in_a_pass()
        self._follows_gradients = is_outside and (is_due or self._is_new(optimizer))
        if self._follows_gradients:
            self._look(lambda: self._uncleared.given(optimizer, step))
        if is_due and is_outside:
            self._look(lambda: self._judge(optimizer, step))
            return
        self._reach.glance(optimizer)
        if self._cleared.has_suspects and is_outside:
            self._look(lambda: self._cleared.given(optimizer, step))

    def _judge_step_without_pass(self, optimizer: Optimizer) -> Iterator[Fact]:
        """A script that skips a batch may still take a step, with gradients of 0."""
        if any(is_nonzero(one.grad) for one in parameters_of(optimizer)):
            self._has_missed_passes = True
            yield Note(_UNHEARD_PASSES, doubts=True)

    def _judge(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        self._rules |= {NO_GRADIENT, STALE, CLEARED, *[NARROW] * self._sums.has_sums}
        self._rules.update([UNCLEARED] * bool(step))
        self._rules.update(["unsynced-replicas"] * self._replicas.has_models)
        self._reach.look(optimizer)
        self._cleared.given(optimizer, step)
        yield from self._sums.judge(step, self._line)
        yield from self._replicas.compare(optimizer, step)

    def done(self, optimizer: Optimizer) -> None:
        step, is_due = self._update_under_way()

        def after() -> Iterator[Fact]:
            self._rules |= {NON_FINITE, FROZEN_MOVES}
            yield from self._updates.after(optimizer, step, self._line, is_due=is_due)
            self._reach.after_update()
            self._cleared.after_update(optimizer)

        if self._follows_gradients and not is_capturing():
            self._look(lambda: self._uncleared.after_update(optimizer, is_due=is_due))
        if self._is_scanning:
            self._look(after, is_scan=not is_due)
        if self._replicas.has_suspects and not is_capturing():
            self._look(lambda: self._replicas.after_step(optimizer))
        if self._count.passes and self._is_due and training.is_in_a_pass():
            self._ends_after_pass = True
        elif self._count.passes:
            self._end_step()
        if self._is_due and self._reach.wants_calls and not training.is_in_a_pass():
            self._calls.start()

    def _stop_looking(self) -> None:
        self._is_due = False
        self._calls.stop()
        self._sums.forget()

    def _end_step(self) -> None:
        self._was_due = self._is_due
        self._stop_looking()
        if self._was_due:
            self._enter([StepSeen(rules=sorted(self._rules))])
        self._count.end_step()
        steps, self._ends_after_pass = self._count.steps, False
        self._is_due = step_is_due(steps, self._every or 0) and self._can_afford()
        self._recomputes.count, self._cut = 0, None
        if self._replicas.has_suspects:
            self._look(lambda: self._replicas.conclude(steps))
        if steps == PATIENCE_STEPS:
            self._look(lambda: [*self._reach.conclude(steps), *self._cleared.conclude()])

    def conclude(self, *, was_stopped: bool) -> None:
        """At the job's end, what has not happened counts as never happening."""
        self._notice_unheard_update()
        self._stop_looking()
        if self._count.has_only_unheard_passes:
            self._enter([Note(_UNHEARD_PASSES, doubts=True)])
        if self._count.has_optimizer and not self._count.has_heard_optimizer:
            self._enter(
                [StepSeen("what the optimizer is given, as its step is compiled or not called")]
            )
        self._look(
            lambda: self._updates.conclude(self._known_weights(), self.steps_seen, self._line)
        )
        self._look(lambda: [*self._cleared.conclude(), *self._uncleared.conclude()])
        if steps := self._count.steps:
            self._look(lambda: self._reach.conclude(steps, has_ended=True))
            self._look(
                lambda: self._replicas.conclude(steps, has_ended=True, was_stopped=was_stopped)
            )

    def _known_weights(self) -> list[Tensor]:
        weights = [one for one in map(self._names.holder_of, self._trained) if one is not None]
        held = [one for each in self._reach.optimizers for one in parameters_of(each)]
        weights += [one for one in held if self._reach.has_fed(one)]
        return [*{id(one): one for one in weights}.values()]
