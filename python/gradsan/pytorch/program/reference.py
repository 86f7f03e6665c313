"""What whole steps should give: eager mode's results, and how far rounding can move them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradsan.base import errors
from gradsan.core.compare import RunKind
from gradsan.core.judge import Label
from gradsan.pytorch.internals.dispatch import empty_tensors_full_of_nan
from gradsan.pytorch.program.difference import Difference, Sample
from gradsan.pytorch.program.generators import generator_states
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.state import State
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.replay.draws import aligned_draws
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.tensors.copies import jittered
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable

# In roundings. A half-precision weight moves only if it is pushed by more than half a spacing.
_JITTER = 1.5


class EagerReference:
    """The program's eager steps, and samples of how far rounding can move them."""

    def __init__(
        self,
        program: Program,
        count: int,
        prepare: Callable[[], None] = lambda: None,
        *,
        plain_attention: bool = False,
    ) -> None:
        """`prepare` changes the initial state of every run."""
        self.program, self.plain_attention = program, plain_attention
        self._prepare = prepare
        self.is_random = False
        self.draws: set[tuple[int, ...]] = set()
        self.float64_obstacle: str | None = None
        self._samples: dict[tuple[RunKind, int], Sample | None] = {}
        self._casts_round = False
        self._steps = self._run(count)
        if self.is_random:
            with self.aligning() as draws:
                self._steps = self._run(count)
            self.draws = draws.log

    def _run(self, count: int) -> list[dict[Label, Any]]:
        def noting_draws(*args: Any, **kwargs: Any) -> Any:
            before = generator_states()
            result = self.program.compiler.eager(*args, **kwargs)
            self.is_random |= generator_states() != before
            return result

        steps: list[dict[Label, Any]] = []
        try:
            with errors.naming_what_is_missing():
                for results in self.program.steps(noting_draws, count, self._prepare):
                    dense = {k: t for k, t in results.items() if t is not None and comparable(t)}
                    steps.append(results | snapshot_all(dense))
        except errors.PrivateNameError:
            raise
        except Exception as error:
            # A program that can run only once is checked on that one step.
            if not steps:
                raise errors.ProgramError(errors.describe_failure(error)) from error
        return steps

    @property
    def count(self) -> int:
        return len(self._steps)

    @property
    def gradients(self) -> list[Label]:
        """Those that the first step gives."""
        first = self._steps[0].items()
        return [label for label, value in first if label.kind == "gradient" and value is not None]

    def results(self, step: int) -> Results:
        return {label: contents(value) for label, value in self._steps[step].items()}

    def aligning(self) -> contextlib.AbstractContextManager[Any]:
        if not self.is_random:
            return contextlib.nullcontext()
        return aligned_draws(plain_attention=self.plain_attention)

    @functools.cached_property
    def with_plain_attention(self) -> "EagerReference":
        """The same with no fused attention kernel, since the dropout in one cannot be aligned."""
        try:
            return EagerReference(self.program, self.count, self._prepare, plain_attention=True)
        except errors.ProgramError as error:
            raise errors.ObstacleError(str(error)) from None

    def distances_of(self, steps: Iterator[Results], mode: Any = None) -> Sample:
        """Takes these steps, under a dispatch mode if there is one, and compares each with ours."""
        sample = []
        with self.aligning():
            for step in range(self.count):
                with mode or contextlib.nullcontext():
                    results = next(steps)
                sample.append(Difference(results, self.results(step)))
        return sample

    def _sample(self, change: Callable[[], None], mode: Any = None) -> Sample:
        def prepare() -> None:
            self._prepare()
            change()

        return self.distances_of(
            self.program.steps(self.program.compiler.eager, self.count, prepare), mode
        )

    def sample(self, kind: RunKind, move: int = 0, epsilon: float = 0) -> Sample | None:
        """Another eager run against this one, as src/experiment/compare.h names it. None if it
        fails, as when moved inputs leave the program's domain."""
        if (kind, move) not in self._samples:
            self._samples[kind, move] = None
            with contextlib.suppress(Exception):
                self._samples[kind, move] = self._take(kind, move, epsilon)
        return self._samples[kind, move]

    def _take(self, kind: RunKind, move: int, epsilon: float) -> Sample | None:
        if kind == RunKind.FLOAT64:
            return self._in_float64()
        if kind == RunKind.KEEPING_CASTS:
            return self._widened(Float64(keep_casts=True)) if self._casts_round else None
        if move:
            return self._sample(functools.partial(move_inputs, self.program.state, epsilon, move))
        with empty_tensors_full_of_nan() if kind == RunKind.POISONED else contextlib.nullcontext():
            return self._sample(lambda: None)

    def _in_float64(self) -> Sample:
        try:
            sample = self._widened(mode := Float64())
            self._casts_round = mode.narrowing_casts > 0
        except Exception as error:
            # Wide tensors alone will do for a program that names no dtype.
            self.float64_obstacle = errors.describe_failure(error)
            sample, self.float64_obstacle = self._widened(None), None
        return sample

    def _widened(self, mode: Float64 | None) -> Sample:
        try:
            return self._sample(self.program.state.widen, mode)
        finally:
            self.program.leaves.forget_gradients()
            self.program.state.restore()


def move_inputs(state: State, epsilon: float, run: int, *, data: bool = True) -> None:
    """Moves the weights, and the `data`, by about a rounding, in a way of its own for each run."""
    for tensor in state.tensors.values():
        moves = data or tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if moves and comparable(tensor) and tensor.is_floating_point() and 0 not in tensor.stride():
            tensor.data.copy_(jittered(tensor.data.double(), _JITTER * epsilon / 2, run / 7))
