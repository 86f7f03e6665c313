"""Groups the calls of optimizers into steps.

A step is some backward passes and the calls of `step()` that follow them. There may be several:
one for each optimizer, or, as in DeepSpeed, one for each parameter group.
"""

from collections.abc import Callable

from torch.optim import Optimizer


def _held(optimizer: Optimizer) -> set[int]:
    return {id(one) for group in optimizer.param_groups for one in group["params"]}


class OptimizerSteps:
    """Only the next backward pass proves that a step is over, which is too late to stop or to time
    it. So a step counts as whole once it has updated as many parameter groups as the last one that
    began with the same optimizer. `groups` says how many the optimizers were made with."""

    def __init__(self, groups: Callable[[], int]) -> None:
        self._groups = groups
        self.count = 0  # those that have begun to update
        self._sizes: dict[int, int] = {}  # the groups updated in a step, by its first optimizer
        self._has_new_pass = False
        # Of the latest step:
        self._first = self._calls = self._expected = 0
        self._parameters: set[int] = set()
        self._had_pass = self._is_open = False

    def hear_pass(self) -> bool:
        """Returns whether this ends a step that was shorter than expected."""
        was_open, self._is_open, self._has_new_pass = self._is_open, False, True
        return was_open

    def _begins_step(self, optimizer: Optimizer) -> bool:
        """Some scripts show no backward pass, as when they replay a CUDA graph. A step then begins
        where parameters are updated again."""
        if self._has_new_pass or not self.count:
            return True
        may_be_over = not self._had_pass or self._calls >= self._groups()
        return may_be_over and not self._parameters.isdisjoint(_held(optimizer))

    def number_of(self, optimizer: Optimizer) -> int:
        """The step, from 0, of a call that is under way."""
        return self.count - (not self._begins_step(optimizer))

    def hear_call(self, optimizer: Optimizer) -> bool:
        """For one that has ended. Returns whether it makes its step whole."""
        if self._begins_step(optimizer):
            self.count += 1
            self._first, self._calls, self._parameters = id(optimizer), 0, set()
            self._had_pass, self._has_new_pass, self._is_open = self._has_new_pass, False, True
            not_yet_seen = self._groups() - sum(self._sizes.values())
            self._expected = self._sizes.get(self._first, not_yet_seen)
            self._sizes[self._first] = 0
        self._calls += 1
        self._parameters |= _held(optimizer)
        self._sizes[self._first] += sum(bool(group["params"]) for group in optimizer.param_groups)
        is_whole = self._is_open and self._sizes[self._first] >= self._expected
        self._is_open &= not is_whole
        return is_whole
