"""Tells src/steps/counter.h of each optimizer's steps, also of those that no hook hears."""

import collections
import weakref
from collections.abc import Iterable

from torch.optim import Optimizer

from gradsan.core.steps import OptimizerHistory, StepCounter, count_update
from gradsan.pytorch.internals.hooks.functions import version_of
from gradsan.pytorch.internals.hooks.optimizers import has_gradients, parameters_of


class Updates:
    def __init__(self, counter: StepCounter) -> None:
        self._counter = counter
        # By optimizer and first parameter, since DeepSpeed gives one each group in turn.
        self._histories: dict[tuple[int, int], OptimizerHistory]
        self._histories = collections.defaultdict(OptimizerHistory)
        # One weight of an optimizer that has not been heard to step: its place, and how it was.
        self._probe: tuple[weakref.ref[Optimizer], int] | None = None
        self._version, self._had_gradient = 0, False

    def on_optimizers(self, optimizers: Iterable[Optimizer], leaves: set[int]) -> None:
        """Of those that exist after a pass, whether or not their steps will be heard."""
        for optimizer in optimizers if self._probe is None else ():
            for place, one in enumerate(parameters_of(optimizer)):
                if id(one) in leaves or one.grad is not None:
                    self._counter.has_optimizer = True
                    self._probe = weakref.ref(optimizer), place
                    self._version, self._had_gradient = version_of(one), one.grad is not None
                    return

    def has_stepped_unheard(self) -> bool:
        """Whether a compiled optimizer, or the script itself, has changed the weights or dropped
        the gradients since this was last asked."""
        probe = self._probe
        if self._counter.has_heard_optimizer or probe is None or (optimizer := probe[0]()) is None:
            return False
        for weight in parameters_of(optimizer)[probe[1] : probe[1] + 1]:
            version, self._version = self._version, version_of(weight)
            return version != self._version or (self._had_gradient and weight.grad is None)
        return False

    def on_step(self, optimizer: Optimizer) -> bool:
        """Whether its gradients may be from a pass that nobody heard of."""
        first = (vars(optimizer).get("param_groups") or [{}])[0].get("params") or [None]
        history = self._histories[id(optimizer), id(first[0])]
        is_repeat = history.passes == self._counter.all_passes and has_gradients(optimizer)
        return bool(count_update(self._counter, history, is_repeat))
