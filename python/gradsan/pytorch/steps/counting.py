"""Counts a job's steps, and notices backward passes that nobody heard of."""

import weakref
from collections.abc import Iterable

from torch.optim import Optimizer

from gradsan.pytorch.internals.taps.functions import version_of
from gradsan.pytorch.internals.taps.optimizers import has_gradients, parameters_of

_REPEATS = 2  # A script may take one more step with no pass, say to make an optimizer's state.


class StepCounter:
    """A step is some backward passes and the optimizer steps that follow them."""

    def __init__(self) -> None:
        self.steps = 0  # that have ended
        self.passes = 0  # of the step that is under way
        self.has_optimizer = False
        self.has_heard_optimizer = self.has_missed_passes = False
        self._all_passes = self._finished = 0
        # For each optimizer and its first parameter: the passes until its last step, and how many
        # steps it has taken since without one. DeepSpeed gives one optimizer each group in turn.
        self._last: dict[tuple[int, int], tuple[int, int]] = {}
        self._probe: tuple[weakref.ref[Optimizer], int, int] | None = None  # a weight's version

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

    def begin_unheard_pass(self) -> None:
        self.passes += 1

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
                    self._probe = (weakref.ref(optimizer), place, version_of(one))
                    return

    def has_moved_unheard(self) -> bool:
        """Whether a compiled optimizer has changed the weights since this was last asked."""
        if self.has_heard_optimizer or self._probe is None:
            return False
        reference, place, version = self._probe
        held = [] if (optimizer := reference()) is None else parameters_of(optimizer)
        now = version_of(held[place]) if place < len(held) else version
        self._probe = (reference, place, now)
        return now != version

    def is_without_pass(self, optimizer: Optimizer) -> bool:
        """Hears of an optimizer's step. Whether no known pass can have given its gradients."""
        self.has_optimizer = self.has_heard_optimizer = True
        groups = vars(optimizer).get("param_groups") or [{}]
        key = (id(optimizer), id(next(iter(groups[0].get("params", ())), None)))
        passes, repeats = self._last.get(key, (0, 0))
        is_repeat = passes == self._all_passes and has_gradients(optimizer)
        self._last[key] = (self._all_passes, (repeats + 1) * is_repeat)
        self.has_missed_passes |= is_repeat and repeats + 1 >= _REPEATS
        return is_repeat and (repeats > 0 or not self._all_passes) and not self.passes
