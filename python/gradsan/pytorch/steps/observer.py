"""Follows a job's backward passes and optimizer steps, and applies the rules at those that are due.

A step is some backward passes and the optimizer steps that follow them. At one that is not due,
nothing waits for the device.
"""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from gradsan.base.errors import describe_failure
from gradsan.base.shield import contained, deferring_signals
from gradsan.core.steps import PATIENCE_STEPS, can_afford, step_is_due
from gradsan.pytorch.checks.facts import Fact, StepSeen
from gradsan.pytorch.internals.taps import checkpoints, training
from gradsan.pytorch.internals.taps.frames import passed_over, unseen
from gradsan.pytorch.internals.taps.scaling import Clip
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.calls import ModuleCalls, modules_behind
from gradsan.pytorch.steps.clipping import Clipping
from gradsan.pytorch.steps.findings import Line, users_line
from gradsan.pytorch.steps.reach import Reach, parameters_of
from gradsan.pytorch.steps.recomputes import Recomputes
from gradsan.pytorch.steps.replicas import Replicas
from gradsan.pytorch.steps.sums import Sums, can_round_away
from gradsan.pytorch.tensors.modes import aside, is_capturing

# Of one step. A job that has no optimizer, or a compiled one, never ends its first.
_MOST_PASSES = 4096


class Observer:
    """`enter` gets what is found. With `every`, steps are checked whatever that costs."""

    def __init__(self, enter: Callable[[list[Fact]], None], every: int | None) -> None:
        self._enter, self._every = enter, every
        self._names = Names()
        self._sums, self._clipping = Sums(self._name_of), Clipping(self._name_of)
        self._reach, self._replicas = Reach(self._names), Replicas(self._names)
        self._recomputes, self._calls = Recomputes(), ModuleCalls(self._hear_of_call)
        self.steps = self._passes = 0
        self._is_due, self._was_due = True, False  # this step, and the one before
        self._spent, self._start = 0.0, time.perf_counter()
        self._line: Line | None = None  # of the latest backward pass
        self._cut: tuple[Line | None] | None = None  # while a checkpoint that cuts is running
        self._ends_after_pass = False

    @property
    def optimizer_step(self) -> int:
        """The step that is under way, from 0. With no optimizer, each backward pass is one."""
        return self.steps

    @property
    def steps_seen(self) -> int:
        """How many have had a backward pass."""
        return self.steps + bool(self._passes)

    def _name_of(self, parameter: Tensor) -> str:
        self._names.learn([parameter])
        return self._names.get(parameter) or f"a tensor of shape {list(parameter.shape)}"

    def _look(self, work: Callable[[], Iterable[Fact] | None]) -> None:
        def look() -> None:
            with aside():
                facts = list(work() or ())
            if facts:
                self._enter(facts)

        def fail(error: Exception) -> None:
            self._enter([StepSeen(f"all, as it failed ({describe_failure(error)})")])

        start = time.perf_counter()
        with deferring_signals():
            contained(look, fail)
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

    # ---- Backward ----

    def backward(
        self, started: training.Pass, nodes: Callable[[], list[Any]]
    ) -> training.After | None:
        if not self._passes and self._was_due:
            self._replicas.forget_passes()
        self._passes += not started.is_inner
        if self._is_due and (self._passes > _MOST_PASSES or not self._can_afford()):
            self._stop_looking()
        if not self._is_looking:
            return None
        handles: list[Any] = []
        leaves: list[Tensor] = []

        def hook() -> None:
            if not started.is_inner:
                self._line = users_line()
                self._clipping.forget()
            for node in filter(training.is_accumulator, nodes()) if started.accumulates else ():
                leaves.append(leaf := node.variable)
                if can_round_away(leaf) and not training.compiles_passes():
                    handles.append(node.register_prehook(functools.partial(self._add, leaf)))

        self._look(hook)
        return functools.partial(self._after_pass, started.is_inner, leaves, handles)

    @unseen
    def _add(self, leaf: Tensor, gradients: Sequence[Any]) -> None:
        self._look(lambda: self._sums.add(leaf, gradients))

    def _after_pass(
        self, is_inner: bool, leaves: list[Tensor], handles: list[Any], results: Any
    ) -> None:
        for handle in handles:
            handle.remove()
        if results is not None:
            self._look(lambda: self._reach.hear_of_leaves(leaves))
        if results is not None and not is_inner:
            self._look(lambda: self._replicas.after_pass(leaves, self._line))
            self._look(lambda: self._recomputes.judge(self.steps))
        if self._ends_after_pass and not is_inner:
            self._end_step()

    # ---- The update ----

    def clipping(self, clip: Clip) -> None:
        if self._is_looking:
            self._look(lambda: self._clipping.hear(clip))

    def unscaling(self, optimizer: Optimizer, scale: Tensor) -> None:
        if self._is_looking:
            self._look(lambda: self._clipping.judge(parameters_of(optimizer), scale, self.steps))

    def given(self, optimizer: Optimizer) -> None:
        if is_capturing():
            return
        if self._replicas.has_suspects:
            self._look(lambda: self._replicas.before_step(optimizer))
        if training.is_in_a_pass():
            self._reach.glance(optimizer)
        elif self._is_looking if self._passes else self._was_due:
            self._look(lambda: self._judge(optimizer, self.steps - (not self._passes)))
        else:
            self._reach.glance(optimizer)

    def _judge(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        self._reach.look(optimizer)
        yield from self._sums.judge(step, self._line)
        yield from self._replicas.compare(optimizer, step)

    def done(self, optimizer: Optimizer) -> None:
        if self._replicas.has_suspects and not is_capturing():
            self._look(lambda: self._replicas.after_step(optimizer))
        if self._passes and self._is_due and training.is_in_a_pass():
            self._ends_after_pass = True
        elif self._passes:
            self._end_step()
        if self._is_due and self._reach.wants_calls:
            self._calls.start()

    def _stop_looking(self) -> None:
        self._is_due = False
        self._calls.stop()
        self._sums.forget()

    def _end_step(self) -> None:
        self._was_due = self._is_due
        self._stop_looking()
        self.steps, self._passes, self._ends_after_pass = self.steps + 1, 0, False
        self._is_due = step_is_due(self.steps, self._every or 0) and self._can_afford()
        self._recomputes.count, self._cut = 0, None
        if self._was_due:
            self._enter([StepSeen()])
        if self._replicas.has_suspects:
            self._look(lambda: self._replicas.conclude(self.steps))
        if self.steps == PATIENCE_STEPS:
            self._look(lambda: self._reach.conclude(self.steps))

    def conclude(self, *, was_stopped: bool) -> None:
        """At the job's end, what has not happened counts as never happening."""
        self._stop_looking()
        if self.steps:
            self._look(lambda: self._reach.conclude(self.steps, has_ended=True))
            self._look(
                lambda: self._replicas.conclude(self.steps, has_ended=True, was_stopped=was_stopped)
            )
