"""Counts a job's steps, and notices backward passes that nobody heard of."""

import collections
import dataclasses
import weakref
from collections.abc import Iterable

from torch.optim import Optimizer

from gradsan.pytorch.internals.taps.functions import version_of
from gradsan.pytorch.internals.taps.optimizers import has_gradients, parameters_of

_REPEATS = 2  # A script may take one more step with no pass, say to make an optimizer's state.


@dataclasses.dataclass
class _History:
    steps: int = 0
    passes: int = 0  # of the job, until the last of those
    repeats: int = 0  # how many in a row have had no pass


@dataclasses.dataclass
class _Probe:
    """One weight of an optimizer that has not been heard to step."""

    optimizer: "weakref.ref[Optimizer]"
    place: int
    version: int
    had_gradient: bool


class StepCounter:
    """A step is some backward passes and the optimizer steps that follow them."""

    def __init__(self) -> None:
        self.steps = 0  # that have ended
        self.passes = 0  # of the step that is under way
        self.has_optimizer = False
        self.has_heard_optimizer = False
        self._all_passes = self._finished = 0
        # By optimizer and first parameter, since DeepSpeed gives one each group in turn.
        self._histories: collections.defaultdict[tuple[int, int], _History]
        self._histories = collections.defaultdict(_History)
        self._probe: _Probe | None = None

    @property
    def current(self) -> int:
        """With no optimizer, each backward pass is a step."""
        return self.steps if self.has_optimizer else self._finished

    @property
    def seen(self) -> int:
        return self.steps + bool(self.passes) if self.has_optimizer else self._all_passes

    @property
    def has_only_unheard_passes(self) -> bool:
        return self.steps > 0 and not self._all_passes

    def begin_pass(self) -> None:
        self.passes += 1
        self._all_passes += 1

    def end_pass(self) -> None:
        self._finished = self._all_passes

    def end_step(self) -> None:
        self.steps, self.passes = self.steps + 1, 0

    def hear_of_optimizers(self, optimizers: Iterable[Optimizer], leaves: set[int]) -> None:
        """Of those that exist after a pass, whether or not their steps will be heard."""
        for optimizer in optimizers if self._probe is None else ():
            for place, one in enumerate(parameters_of(optimizer)):
                if id(one) in leaves or one.grad is not None:
                    self.has_optimizer = True
                    has_gradient = one.grad is not None
                    self._probe = _Probe(
                        weakref.ref(optimizer), place, version_of(one), has_gradient
                    )
                    return

    def has_stepped_unheard(self) -> bool:
        """Whether a compiled optimizer, or the script itself, has changed the weights or dropped
        the gradients since this was last asked."""
        probe = self._probe
        if self.has_heard_optimizer or probe is None or (optimizer := probe.optimizer()) is None:
            return False
        for weight in parameters_of(optimizer)[probe.place : probe.place + 1]:
            version, probe.version = probe.version, version_of(weight)
            return version != probe.version or (probe.had_gradient and weight.grad is None)
        return False

    def hear_of_step(self, optimizer: Optimizer) -> bool:
        """Whether it has now taken more steps than there were passes, the last ones with none."""
        self.has_optimizer = self.has_heard_optimizer = True
        first = (vars(optimizer).get("param_groups") or [{}])[0].get("params") or [None]
        history = self._histories[id(optimizer), id(first[0])]
        is_repeat = history.passes == self._all_passes and has_gradients(optimizer)
        history.steps, history.passes = history.steps + 1, self._all_passes
        history.repeats = (history.repeats + 1) * is_repeat
        if is_repeat and not self.passes and (history.repeats > 1 or not self._all_passes):
            self.passes = 1  # It is a step all the same.
        return history.repeats >= _REPEATS and history.steps > self._all_passes
