"""A second look at a difference that only runs from moved inputs excuse.

Moving the inputs may flip a tie that no rounding would, such as a weight that sits on a threshold,
and the floor is then wide enough to excuse an unrelated fault. So both sides run from the same
moved inputs. A difference that a tie caused goes away in some run, and a fault stays in all.
"""

import functools
from collections.abc import Callable, Iterator

import torch

from gradsan._judge import Label, Trial
from gradsan._stats import Stats, dtype_code
from gradsan.pytorch.eager import MOVED_RUNS, Difference, EagerReference, Sample
from gradsan.pytorch.program import Results

# Runs the compiled steps again, from the initial state as its argument changes it.
Rerun = Callable[[Callable[[], None]], Iterator[Results]]


class PairedRuns:
    """Compiled and float64 steps against eager's, each time from the same moved inputs."""

    def __init__(self, reference: EagerReference, precision: torch.dtype, rerun: Rerun) -> None:
        self._reference, self._precision, self._rerun = reference, precision, rerun
        self._pair = functools.cache(self._run_pair)

    def _run_pair(self, run: int) -> tuple[Sample, Sample] | None:
        try:
            moved = self._reference.moved(torch.finfo(self._precision).eps, run)
            compiled = moved.distances_of(self._rerun(moved.prepare))
        except Exception:
            return None  # the moved inputs left the program's domain
        return None if moved.float64 is None else (compiled, moved.float64)

    def lasting(self, difference: Difference) -> Trial | None:
        """A trial in which the difference is wrong however the inputs are moved, if it is."""
        if self._reference.float64 is None:
            return None
        trial = difference.trial(dtype_code(self._precision))
        if not difference.widen(trial, self._reference.float64).is_wrong:
            return None
        for run in range(MOVED_RUNS):
            if (pair := self._pair(run)) is None:
                return None
            difference.offer(trial, pair[0])
            if not difference.widen(trial, pair[1]).is_wrong:
                return None
        return trial if difference.widen(trial, self._conditioning()).is_wrong else None

    def _conditioning(self) -> Sample:
        """The least that moving the inputs does to each tensor: its effect without a flip."""
        samples = list(self._reference.moved_samples(torch.finfo(self._precision).eps))

        def least(step: int, label: Label) -> Stats:
            found = (sample[step][label] for sample in samples if label in sample[step])
            return min(found, key=lambda stats: stats.distance)

        steps = enumerate(samples[0] if samples else [{}] * self._reference.count)
        return [{label: least(step, label) for label in labels} for step, labels in steps]
