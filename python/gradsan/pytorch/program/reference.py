"""What whole steps should give: eager mode's results, and how far rounding can move them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradsan.base import errors
from gradsan.core.judge import Label
from gradsan.pytorch.internals.dispatch import empty_tensors_full_of_nan
from gradsan.pytorch.program.difference import Sample, distances
from gradsan.pytorch.program.generators import generator_states
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.state import State
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.replay.draws import aligned_draws
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.tensors.copies import jittered
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors.stats import comparable

MOVED_RUNS = 8
# In roundings. A half-precision weight moves only if it is pushed by more than half a spacing.
_JITTER = 1.5
_REPEATS = 1e-3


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
        self._samples: list[Sample] = []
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
        sample: Sample = []
        with self.aligning():
            for step in range(self.count):
                with mode or contextlib.nullcontext():
                    results = next(steps)
                sample.append(distances(results, self.results(step)))
        return sample

    def _sample(self, change: Callable[[], None], mode: Any = None) -> Sample:
        def prepare() -> None:
            self._prepare()
            change()

        return self.distances_of(
            self.program.steps(self.program.compiler.eager, self.count, prepare), mode
        )

    @functools.cached_property
    def float64(self) -> Sample | None:
        # Wide tensors alone will do for a program that names no dtype.
        mode = Float64()
        for context in (mode, None):
            try:
                sample = self._sample(self.program.state.widen, context)
            except Exception as error:
                self.float64_obstacle = self.float64_obstacle or errors.describe_failure(error)
                continue
            finally:
                self._forget_wide_gradients()
            self.float64_obstacle = None
            self._casts_round = context is mode and mode.narrowing_casts > 0
            return sample
        return None

    @functools.cached_property
    def float64_with_casts(self) -> Sample | None:
        """Float64, except that the narrowing casts which the program spells out still round."""
        if self.float64 is None or not self._casts_round:
            return None
        try:
            return self._sample(self.program.state.widen, Float64(keep_casts=True))
        except Exception:
            return None
        finally:
            self._forget_wide_gradients()

    @functools.cached_property
    def undefined(self) -> set[Label] | None:
        """The results that hold memory which nothing has filled. None if eager fails this time."""
        try:
            with empty_tensors_full_of_nan():
                sample = self._sample(lambda: None)
        except Exception:
            return None
        return {k for step in sample for k, stats in step.items() if stats.nonfinite_mismatches}

    @functools.cached_property
    def erratic(self) -> set[Label]:
        """The results that differ between two eager runs whose gradients agree, as a time does."""
        try:
            sample = self._sample(lambda: None)
        except Exception:
            return set()
        differing = {k for step in sample for k, stats in step.items() if stats.error > _REPEATS}
        return differing if all(label.kind != "gradient" for label in differing) else set()

    def _forget_wide_gradients(self) -> None:
        self.program.leaves.forget_gradients()
        self.program.state.restore()

    def samples(self, epsilon: float) -> Iterator[Sample]:
        """Float64, then runs from inputs that are moved by a rounding.

        One distance can be small by luck: a ReLU, a maximum or a router that nearly ties may flip
        in the compiled run alone. Moving the inputs flips it in some eager run too.
        """
        if self.float64 is not None:
            yield self.float64
        for run in range(MOVED_RUNS):
            if run == len(self._samples):
                move = functools.partial(move_inputs, self.program.state, epsilon, run + 1)
                try:
                    self._samples.append(self._sample(move))
                except Exception:
                    return  # the moved inputs left the program's domain
            yield self._samples[run]


def move_inputs(state: State, epsilon: float, run: int, *, data: bool = True) -> None:
    """Moves the weights, and the `data`, by about a rounding, in a way of its own for each run."""
    for tensor in state.tensors.values():
        moves = data or tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if moves and comparable(tensor) and tensor.is_floating_point() and 0 not in tensor.stride():
            tensor.data.copy_(jittered(tensor.data.double(), _JITTER * epsilon / 2, run / 7))
