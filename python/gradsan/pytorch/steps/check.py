"""The `step` check. It follows a job's backward passes and optimizer steps, and reads what the
rules in src/steps need at those that are due. At the others, nothing waits for the device.

The weights are scanned at those too, for as long as that is cheap. So a short job learns the very
step of a fault, and a long one the steps between which it lies.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor, fx
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from gradsan.base.shield import shielded
from gradsan.core import steps as counting
from gradsan.core.pace import Expense
from gradsan.core.steps import PATIENCE_STEPS, Mark, Rule
from gradsan.pytorch.checks.events import EventCheck, EventDispatcher
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.failures import unfinished
from gradsan.pytorch.graph.sites import Line, users_line
from gradsan.pytorch.internals.hooks import checkpoints, training
from gradsan.pytorch.internals.hooks.frames import passed_over, unseen
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.internals.hooks.scaling import Clip
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.steps.calls import EagerCalls, modules_behind, uses_in_graph
from gradsan.pytorch.steps.cleared import Cleared
from gradsan.pytorch.steps.clipping import Clipping
from gradsan.pytorch.steps.counting import Updates
from gradsan.pytorch.steps.frozen import Frozen
from gradsan.pytorch.steps.nonfinite import NonFinite
from gradsan.pytorch.steps.reach import Reach
from gradsan.pytorch.steps.recomputes import Recomputes
from gradsan.pytorch.steps.replicas import Replicas
from gradsan.pytorch.steps.sums import Sums, can_round_away
from gradsan.pytorch.steps.uncleared import Uncleared
from gradsan.pytorch.steps.values import is_nonzero
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed


class StepCheck(EventCheck):
    def __init__(self, name: str, dispatcher: EventDispatcher) -> None:
        super().__init__(name, dispatcher)
        self._names = names = dispatcher.names
        self._count, self._updates = dispatcher.counter, Updates(dispatcher.counter)
        self._sums, self._clipping, self._recomputes = Sums(names), Clipping(names), Recomputes()
        self._non_finite, self._frozen = NonFinite(names), Frozen(names)
        self._cleared, self._uncleared = Cleared(names), Uncleared(names)
        self._reach, self._replicas = Reach(names), Replicas(names)
        self._calls = EagerCalls(self._on_call, self._on_detach)
        self._line: Line | None = None  # of the latest backward pass
        self._update_line: Line | None = None  # of the latest optimizer step that was checked
        self._cut: tuple[Line | None] | None = None  # while a checkpoint that cuts is running
        self._ends_after_pass = False
        self._is_scanning = self._follows_gradients = False  # in the update that is under way
        self._trained: list[int] = []  # the ids of the latest pass's leaves

    def _look(self, work: Callable[[], Iterable[Fact] | None], *, is_scan: bool = False) -> None:
        def fail(error: Exception) -> None:
            self.enter([unfinished(error)])

        with self.pace.charging(Expense.SCANS if is_scan else Expense.STEPS):
            if facts := shielded(lambda: list(work() or ()), fail, unnoticed, is_brief=True):
                self.enter(facts)

    @property
    def _is_looking(self) -> bool:
        return self._count.is_due and not is_capturing() and not training.is_traced()

    # ---- Forward ----

    def saving(self, tensor: Tensor) -> checkpoints.Again | None:
        return self._sampled(tensor, is_output=False) if self._is_looking else None

    def _sampled(self, tensor: Any, *, is_output: bool) -> checkpoints.Again | None:
        found: list[Any] = []
        self._count.rules |= Rule.RECOMPUTED
        self._look(lambda: found.append(self._recomputes.hear(tensor, is_output=is_output)))
        again = found[0] if found else None
        return again and (lambda second: self._look(lambda: again(second)))

    def checkpointing(self, node: Any) -> Any:
        return functools.partial(self._before_checkpoint, node) if self._is_looking else None

    def _before_checkpoint(self, node: Any, args: Sequence[Any], _: Any) -> Callable[[Any], None]:
        if any(node.needs_input_grad):
            return functools.partial(self._after_checkpoint, node)
        self._look(lambda: self._on_cut(args[0]))
        return self._after_cut

    def _on_cut(self, function: Any) -> None:
        line = users_line(checkpoints.callers_of_checkpoint())
        self._cut = (line,)
        for module in modules_behind(function):
            self._reach.on_checkpoint(module, line)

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

    def _on_call(self, module: Module) -> None:
        if self._cut is not None:
            self._reach.on_checkpoint(module, self._cut[0])
        self._reach.on_call(module)

    def _on_detach(self, leaves: list[Tensor]) -> None:
        self._reach.on_detach(leaves, users_line())

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        self._notice_unheard_update()
        if self._is_looking:
            self._look(lambda: self._on_graph(program, args))

    def _on_graph(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        self._reach.give(Mark.IN_GRAPH, args)
        is_starved = functools.partial(self._reach.has, Mark.STARVED)
        if self._reach.wants_calls() and is_starved(*args):
            for parameter, line in uses_in_graph(program, args, is_starved):
                self._reach.give(Mark.USED, [parameter])
                self._reach.on_detach([parameter], line)

    # ---- Backward ----

    def _notice_unheard_update(self) -> None:
        if (
            self._count.passes
            and not training.is_in_a_pass()
            and self._updates.has_stepped_unheard()
        ):
            self._end_step()
            if self.pace.can_afford(Expense.SCANS):
                self._look(self._scan_known_weights, is_scan=True)

    def backward(self, started: training.Pass) -> training.After | None:
        if not started.is_inner:
            self._notice_unheard_update()
            if not self._count.passes and self._count.was_due:
                self._replicas.forget_passes()
                self._cleared.forget()
        if counting.begin_pass(self._count, started.is_inner, self.pace.can_afford(Expense.STEPS)):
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
            for node in (
                filter(training.is_accumulator, started.nodes) if started.accumulates else ()
            ):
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
            self._look(lambda: self._on_leaves(leaves))
        if results is not None and not is_inner:
            self._look(lambda: self._judge_pass(leaves))
        if not is_inner:
            self._end_pass(follows)

    def _end_pass(self, follows: bool) -> None:
        if follows:
            self._look(self._uncleared.after_pass)
        self._count.finished_passes = self._count.all_passes
        if self._ends_after_pass:
            self._end_step()

    def _on_leaves(self, leaves: list[Tensor]) -> None:
        self._reach.after_pass(leaves)
        self._updates.on_optimizers(self._reach.optimizers, set(map(id, leaves)))
        self._cleared.after_pass(leaves)
        for device in {one.device for one in leaves if not one.is_meta}:
            self.dispatcher.on_device(device)

    def _judge_pass(self, leaves: list[Tensor]) -> Iterator[Fact]:
        count, step = self._count, counting.current_step(self._count)
        self._sums.after_pass()
        self._replicas.after_pass(leaves, self._line)
        yield from self._recomputes.judge(step)
        is_first = count.passes == 1 or not count.has_optimizer
        is_due = counting.step_is_due(step, count.every) or self.pace.can_afford(Expense.SCANS)
        if not count.has_heard_optimizer and is_first and is_due:
            weights = [one for one in leaves if isinstance(one, Parameter)]
            self._trained = list(map(id, weights)) or self._trained
            count.rules |= Rule.NON_FINITE * bool(weights)
            with self.pace.charging(Expense.SCANS) if step else contextlib.nullcontext():
                yield from self._scan_between(weights, step)

    def _scan_between(self, weights: Sequence[Tensor], step: int) -> Iterator[Fact]:
        """Before that step, where no update was watched: it is compiled, or the script's own."""
        self._non_finite.scan(weights, step, is_after=False)
        return self._non_finite.judge(step, (), self._line, self._update_line)

    def _scan_known_weights(self) -> Iterator[Fact]:
        weights = [one for one in map(self._names.holder_of, self._trained) if one is not None]
        held = [one for each in self._reach.optimizers for one in parameters_of(each)]
        weights += [one for one in held if self._reach.has(Mark.FED, one)]
        distinct = {id(one): one for one in weights}
        return self._scan_between([*distinct.values()], counting.steps_seen(self._count))

    # ---- The update ----

    def clipping(self, clip: Clip) -> None:
        if self._is_looking:
            self._look(lambda: self._clipping.hear(clip))

    def unscaling(self, optimizer: Optimizer, scale: Tensor) -> None:
        if self._is_looking:
            self._count.rules |= Rule.CLIPPED
            held, step = parameters_of(optimizer), self._count.steps
            self._look(lambda: self._clipping.judge(held, scale, step))

    def _update_under_way(self) -> tuple[int, bool]:
        """Its step, and whether that is checked. A second optimizer comes after the step's end."""
        if self._count.passes or not self._count.steps:
            return self._count.steps, self._is_looking
        return self._count.steps - 1, self._count.was_due and not is_capturing()

    def _is_new(self, optimizer: Optimizer) -> bool:
        """Or under suspicion. A sweep's models may each come and go between two checked steps."""
        return self._uncleared.wants(optimizer) and self.pace.can_afford(Expense.STEPS)

    def starting(self, optimizer: Optimizer, has_closure: bool) -> None:
        if is_capturing():
            self._is_scanning = False
            return
        step, is_due = self._update_under_way()
        if has_closure:
            step, is_due = self._count.steps, self._is_looking
        self._is_scanning = is_due or self.pace.can_afford(Expense.SCANS) or self._is_new(optimizer)

        def before() -> None:
            held = parameters_of(optimizer)
            self._scan(held, step, is_after=False, is_due=is_due)
            self._frozen.before_update(held)
            if is_due and not training.is_in_a_pass():
                self._cleared.before_update(optimizer)
                self._reach.before_update(() if has_closure else held)

        if self._is_scanning:
            self._look(before, is_scan=not is_due)

    def given(self, optimizer: Optimizer) -> None:
        if is_capturing():
            return
        if self._updates.on_step(optimizer):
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
            yield from counting.miss_passes(self._count)

    def _judge(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        self._count.rules |= Rule.NO_GRADIENT | Rule.STALE | Rule.CLEARED
        self._count.rules |= Rule.NARROW_SUM * self._sums.has_sums | Rule.UNCLEARED * bool(step)
        self._count.rules |= Rule.UNSYNCED * self._replicas.has_models
        self._reach.look(optimizer)
        self._cleared.given(optimizer, step)
        yield from self._sums.judge(step, self._line)
        yield from self._replicas.compare(optimizer, step)

    def done(self, optimizer: Optimizer) -> None:
        step, is_due = self._update_under_way()

        def after() -> Iterator[Fact]:
            self._count.rules |= Rule.NON_FINITE | Rule.FROZEN
            held = parameters_of(optimizer)
            self._update_line = users_line() if is_due else self._update_line
            self._scan(held, step, is_after=True, is_due=is_due)
            if is_due or self._non_finite.is_on_host:
                yield from self._non_finite.judge(step, held, self._line, self._update_line)
            yield from self._frozen.after_update(step)
            self._reach.after_update()
            self._cleared.after_update(optimizer)

        if self._follows_gradients and not is_capturing():
            self._look(lambda: self._uncleared.after_update(optimizer, is_due=is_due))
        if self._is_scanning:
            self._look(after, is_scan=not is_due)
        if self._replicas.has_suspects and not is_capturing():
            self._look(lambda: self._replicas.after_step(optimizer))
        if self._count.passes and self._count.is_due and training.is_in_a_pass():
            self._ends_after_pass = True
        elif self._count.passes:
            self._end_step()
        if self._count.is_due and self._reach.wants_calls() and not training.is_in_a_pass():
            self._calls.start()

    def _scan(self, held: Sequence[Tensor], step: int, *, is_after: bool, is_due: bool) -> None:
        read = self._non_finite.scan(held, step, is_after=is_after)
        self.pace.charge(Expense.SCANS, 0, 0 if is_due else read)

    def _stop_looking(self) -> None:
        self._calls.stop()
        self._sums.forget()

    def _end_step(self) -> None:
        self._stop_looking()
        counting.end_step(self._count, self.pace.can_afford(Expense.STEPS))
        steps, self._ends_after_pass = self._count.steps, False
        self._recomputes.count, self._cut = 0, None
        if self._count.was_due:
            self.enter(counting.checked_step(self._count))
        if self._replicas.has_suspects:
            self._look(lambda: self._replicas.conclude(steps))
        if steps == PATIENCE_STEPS:
            self._look(lambda: [*self._reach.conclude(steps, False), *self._cleared.conclude()])

    def ended(self, was_stopped: bool) -> None:
        """What has not happened by now counts as never happening."""
        self._notice_unheard_update()
        self._count.is_due = False
        self._stop_looking()
        self.enter(counting.conclude_counting(self._count))
        self._look(lambda: self._non_finite.scan_kept(counting.steps_seen(self._count)))
        self._look(self._scan_known_weights)
        self._look(lambda: [*self._cleared.conclude(), *self._uncleared.conclude()])
        if steps := self._count.steps:
            self._look(lambda: self._reach.conclude(steps, True))
            self._look(
                lambda: self._replicas.conclude(steps, has_ended=True, was_stopped=was_stopped)
            )
