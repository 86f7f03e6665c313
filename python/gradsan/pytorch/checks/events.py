"""Passes what a program does on to the checks that follow it.

An event is a method's name, and a check has the methods that it wants. Some return a callback.

operating(op, args, kwargs)         an operator is called, if hooks/operators.py is listening; its
                                    callback gets the results
hooking(tensor)                     a tensor has got a hook, while that is listening
applying(node, compiler)            an autograd.Function is called; its callback is a `Before`
checkpointing(node)                 the same, of a reentrant checkpoint
saving(tensor)                      a checkpoint drops a value; its callback gets the recomputed one
calling(program, args)              a compiled graph that trains is called
holding(kernels, args)              that graph holds the kernels with these names
running(program, backward)          a pass of it starts; returns a decorator for the compiled code
backward(started)                   a backward pass starts; its callback is an `After`
clipping(clip)                      gradients are clipped, in a job that has a GradScaler
unscaling(optimizer, scale)         that is about to unscale them
starting(optimizer, has_closure)    an optimizer's step, as `hooks.optimizers.on_steps` tells it
given(optimizer), done(optimizer)
compiled_step(optimizer)            the graph of an optimizer's whole step is called; its callback
                                    gets nothing
ended(was_stopped)                  the job has ended, as far as the checks will see
"""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from gradsan.base.shield import contained
from gradsan.core.pace import Pace
from gradsan.core.steps import StepCounter, current_step
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.failures import unheard
from gradsan.pytorch.program.names import Names


class EventCheck:
    """A check that follows eager code. It works inside `shielded`, and reports its own failures.

    `enter` takes its facts and, with a finding, the kept call that shows it.
    """

    has_rerun = False  # whether it has run some of the job's own code again

    def __init__(self, name: str, dispatcher: "EventDispatcher") -> None:
        self.dispatcher, self.pace = dispatcher, dispatcher.pace
        self.enter = functools.partial(dispatcher.enter, name)


class EventDispatcher:
    """`enter` gets a check's name and what that finds. A piece of work may take `seconds`. Unless
    the checks may do `reruns` of the program's own code, they only observe. With `tapes`, they
    judge a Function from its ATen calls. The user vouches for the `trusted` kernels and operators.
    """

    def __init__(
        self,
        checks: Mapping[str, type[EventCheck]],
        enter: Callable[..., None],
        pace: Pace,
        seconds: float,
        *,
        reruns: bool,
        tapes: bool,
        trusted: Collection[str],
        names: Names,
    ) -> None:
        self.tapes, self._trusted, self.names = tapes, trusted, names
        self.enter, self.pace, self.seconds, self.reruns = enter, pace, seconds, reruns
        self.on_device: Callable[[torch.device], None] = lambda device: None
        self.counter = StepCounter(every=pace.every, is_due=True)  # The `step` check advances it.
        self._step_of_pass: int | None = None  # while the checks conclude a pass
        self.checks = {name: check(name, self) for name, check in checks.items()}
        self._methods: dict[str, list[Any]] = {}  # by event, since most come at every step

    @property
    def optimizer_step(self) -> int:
        """From 0. A backward pass may end its step before the kernels in it are judged."""
        return current_step(self.counter) if self._step_of_pass is None else self._step_of_pass

    def trusts(self, name: str) -> bool:
        return name in self._trusted or name.removeprefix("aten::") in self._trusted

    def only(self, check: EventCheck) -> "EventDispatcher":
        """For the events of code that this check runs again."""
        dispatcher = copy.copy(self)
        dispatcher.checks = {name: one for name, one in self.checks.items() if one is check}
        dispatcher._methods = {}
        return dispatcher

    def missed(self, error: Exception) -> None:
        """Hears of a failure on the way from an event to a check."""
        facts: list[Fact] = [unheard(error)]
        self.enter(next(iter(self.checks)), facts)

    def hear(self, event: str, *args: Any) -> Any:
        """Returns one callback for all that the checks return, or None."""
        if (methods := self._methods.get(event)) is None:
            hearing = [check for check in self.checks.values() if hasattr(check, event)]
            methods = self._methods[event] = [getattr(check, event) for check in hearing]
        callback = self._call_each(methods, *args)
        if callback and event == "backward":
            return functools.partial(self._conclude_pass, self.optimizer_step, callback)
        return callback

    def _call_each(self, functions: Sequence[Any], *args: Any) -> Any:
        results, missed = [], self.missed
        for function in functions:
            if (result := contained(functools.partial(function, *args), missed)) is not None:
                results.append(result)
        if len(results) > 1:
            return functools.partial(self._call_each, results)
        return results[0] if results else None

    def _conclude_pass(self, step: int, callback: Any, results: Any) -> None:
        self._step_of_pass = step
        try:
            self._call_each([callback], results)
        finally:
            self._step_of_pass = None
