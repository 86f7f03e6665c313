"""Makes the further runs of a case that the comparer asks for."""

import functools
from collections.abc import Callable, Iterator

import torch

from gradsan.core.compare import Plan, Run, RunKind
from gradsan.core.stats import dtype_code
from gradsan.pytorch.program.difference import Sample
from gradsan.pytorch.program.reference import EagerReference, move_inputs
from gradsan.pytorch.program.steps import Results

_MOVED_RUNS = 8

# Runs the candidate's steps again, from the initial state as its argument changes it.
Rerun = Callable[[Callable[[], None]], Iterator[Results]]


class Runs:
    """Without `rerun`, the candidate cannot run from moved inputs."""

    def __init__(
        self, reference: EagerReference, precision: torch.dtype, rerun: Rerun | None = None
    ) -> None:
        self.plan = Plan(dtype_code(precision), _MOVED_RUNS)
        self._reference, self._epsilon, self._rerun = reference, torch.finfo(precision).eps, rerun
        self._against_moved = functools.cache(self._run_against_moved)

    def between(self, value: Run, reference: Run) -> Sample | None:
        if reference.move:
            return self._against_moved(reference.move, reference.moves_data).get(value.kind)
        return self._reference.sample(RunKind(value.kind), value.move, self._epsilon)

    def _run_against_moved(self, number: int, data: bool) -> dict[int, Sample | None]:
        """All that may be asked of one move, so that its results need not be kept."""
        if self._rerun is None:
            return {}
        unmoved, program = self._reference, self._reference.program
        move = functools.partial(move_inputs, program.state, self._epsilon, number, data=data)
        try:
            plain = unmoved.plain_attention
            moved = EagerReference(program, unmoved.count, move, plain_attention=plain)
            return {
                RunKind.CANDIDATE: moved.distances_of(self._rerun(move)),
                RunKind.REFERENCE: moved.distances_of(map(unmoved.results, range(unmoved.count))),
                RunKind.FLOAT64: moved.sample(RunKind.FLOAT64),
            }
        except Exception:
            return {}  # the moved inputs left the program's domain
