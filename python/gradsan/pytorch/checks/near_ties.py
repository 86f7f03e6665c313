"""A second look at a difference that only runs from moved inputs excuse.

Moving the inputs may flip a tie that no rounding would, such as a weight that sits on a threshold,
and the floor is then wide enough to excuse an unrelated fault. So both sides run from the same
moved inputs. A difference that a tie caused goes away in some run, and a fault stays in all.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from gradsan.core.judge import Label, Trial
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.program.difference import Difference, Sample
from gradsan.pytorch.program.reference import MOVED_RUNS, EagerReference, move_inputs
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.tensors.copies import LOW_PRECISION

# Runs the compiled steps again, from the initial state as its argument changes it.
Rerun = Callable[[Callable[[], None]], Iterator[Results]]


class _Run(NamedTuple):
    """How far these are from eager mode on the same moved inputs."""

    compiled: Sample
    float64: Sample
    unmoved: Sample


class PairedRuns:
    """Compiled and float64 steps against eager's, each time from the same moved inputs."""

    def __init__(self, reference: EagerReference, precision: torch.dtype, rerun: Rerun) -> None:
        self._reference, self._precision, self._rerun = reference, precision, rerun
        self._run = functools.cache(self._make_run)

    def _make_run(self, number: int) -> _Run | None:
        program, count = self._reference.program, self._reference.count
        epsilon = torch.finfo(self._precision).eps
        # Float32 data is far likelier to sit on a threshold than to lie within a rounding of one.
        data = self._precision in LOW_PRECISION
        move = functools.partial(move_inputs, program.state, epsilon, number + 1, data=data)
        try:
            plain = self._reference.plain_attention
            moved = EagerReference(program, count, move, plain_attention=plain)
            compiled = moved.distances_of(self._rerun(move))
            unmoved = moved.distances_of(map(self._reference.results, range(count)))
        except Exception:
            return None  # the moved inputs left the program's domain
        return None if moved.float64 is None else _Run(compiled, moved.float64, unmoved)

    def lasting(self, difference: Difference) -> Trial | None:
        """A trial in which the difference is wrong however the inputs are moved, if it is."""
        trial, float64 = difference.trial(dtype_code(self._precision)), self._reference.float64
        if float64 is None or not difference.widen(trial, float64).is_wrong:
            return None
        moves = []
        for run in map(self._run, range(MOVED_RUNS)):
            if run is None:
                return None
            difference.offer(trial, run.compiled)
            if not difference.widen(trial, run.float64).is_wrong:
                return None
            moves.append(run.unmoved)
        # The least that a move does is what it does without a flip, and any rounding may do that.
        return trial if difference.widen(trial, _least(moves)).is_wrong else None


def _least(samples: Sequence[Sample]) -> Sample:
    def least(steps: Sequence[dict[Label, Stats]], label: Label) -> Stats:
        return min((step[label] for step in steps if label in step), key=lambda s: s.distance)

    return [{k: least(steps, k) for k in steps[0]} for steps in zip(*samples, strict=True)]
