"""The `eager` check: whole steps, compiled and eager, scaled by eager's distance from float64."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan._judge import Label, Trial, Verdict
from gradsan._stats import Stats, dtype_code
from gradsan.pytorch.float64 import Float64
from gradsan.pytorch.monitor import describe_failure
from gradsan.pytorch.program import ALIAS, Program, Results
from gradsan.pytorch.randomness import aligned_draws, generator_states
from gradsan.pytorch.replay import jittered
from gradsan.pytorch.state import State
from gradsan.pytorch.stats import comparable, compare
from gradsan.pytorch.tensors import contents, snapshot_all

# How far another legitimate run is from eager: for each step, by tensor.
Sample = list[dict[Label, Stats]]

MOVED_RUNS = 8
# In roundings. A half-precision weight moves only if it is pushed by more than half a spacing.
_JITTER = 1.5
# The casts that the user wrote are the reason for eager's distance from float64 if keeping them
# brings float64 this many times nearer.
_EXPLAINED_BY_CASTS = 10
_CASTS = ("to", "type", "type_as", "half", "bfloat16")


class ProgramError(Exception):
    """The user's program raised, as `__cause__`, when it ran eagerly."""


class EagerReference:
    """The program's eager steps, and samples of how far rounding can move them."""

    def __init__(
        self, program: Program, count: int, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """`prepare` changes the initial state of every run."""
        self.program = program
        self._prepare = prepare
        self.is_random = False
        self.draws: set[tuple[int, ...]] = set()
        self.float64_obstacle: str | None = None
        self._samples: list[Sample] = []
        self._casts_round = False
        self._steps = self._run(count)
        if self.is_random:
            with aligned_draws() as draws:
                self._steps = self._run(count)
            self.draws = draws.log

    def _run(self, count: int) -> list[dict[Label, Any]]:
        def noting_draws(*args: Any, **kwargs: Any) -> Any:
            before = generator_states()
            result = self.program.eager(*args, **kwargs)
            self.is_random |= generator_states() != before
            return result

        steps: list[dict[Label, Any]] = []
        try:
            for results in self.program.steps(noting_draws, count, self._prepare):
                dense = {
                    label: t for label, t in results.items() if t is not None and comparable(t)
                }
                steps.append(results | snapshot_all(dense))
        except Exception as error:
            # A program that can run only once is checked on that one step.
            if not steps:
                raise ProgramError(describe_failure(error)) from error
        return steps

    @property
    def count(self) -> int:
        return len(self._steps)

    @property
    def has_gradients(self) -> bool:
        first = self._steps[0].items()
        return any(label.kind == "gradient" and value is not None for label, value in first)

    def results(self, step: int) -> Results:
        held = self._steps[step].items()
        return {label: contents(value) for label, value in held}

    def aligning(self) -> contextlib.AbstractContextManager[Any]:
        return aligned_draws() if self.is_random else contextlib.nullcontext()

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

        return self.distances_of(self.program.steps(self.program.eager, self.count, prepare), mode)

    @functools.cached_property
    def float64(self) -> Sample | None:
        # Wide tensors alone will do for a program that names no dtype.
        mode = Float64()
        for context in (mode, None):
            try:
                sample = self._sample(self.program.state.widen, context)
            except Exception as error:
                self.float64_obstacle = self.float64_obstacle or describe_failure(error)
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
            with _empty_tensors_full_of_nan():
                sample = self._sample(lambda: None)
        except Exception:
            return None
        return {k for step in sample for k, stats in step.items() if stats.nonfinite_mismatches}

    def _forget_wide_gradients(self) -> None:
        for leaf in self.program.leaves.values():
            leaf.grad = None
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


@contextlib.contextmanager
def _empty_tensors_full_of_nan() -> Iterator[None]:
    # The public switch would also change Inductor's settings.
    was = torch._C._get_deterministic_algorithms()
    warned = torch._C._get_deterministic_algorithms_warn_only()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch._C._set_deterministic_algorithms(was, warn_only=warned)


def move_inputs(state: State, epsilon: float, run: int, *, data: bool = True) -> None:
    """Moves the weights, and the `data`, by about a rounding, in a way of its own for each run."""
    for tensor in state.tensors.values():
        moves = data or tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
        if moves and comparable(tensor) and tensor.is_floating_point() and 0 not in tensor.stride():
            tensor.data.copy_(jittered(tensor.data.double(), _JITTER * epsilon / 2, run / 7))


def _or_zeros(tensor: Tensor | None, like: Tensor) -> Tensor:
    return like.new_zeros(()).expand(like.shape) if tensor is None else tensor


def _pairs(results: Results, expected: Results) -> dict[Label, tuple[Tensor, Tensor]]:
    """A gradient that is missing, or state that did not change, counts as zeros."""
    pairs = {}
    for label in expected | results:
        actual, reference = results.get(label), expected.get(label)
        either = reference if reference is not None else actual
        if either is not None:
            pairs[label] = (_or_zeros(actual, either), _or_zeros(reference, either))
    return pairs


def distances(results: Results, expected: Results) -> dict[Label, Stats]:
    pairs = {
        label: pair
        for label, pair in _pairs(results, expected).items()
        if all(map(comparable, pair)) and pair[0].shape == pair[1].shape
    }
    return {label: r.stats for label, r in zip(pairs, compare(list(pairs.values())), strict=True)}


class Difference:
    """One step of a run against the same step of another, with the tensors already let go."""

    def __init__(self, step: int, results: Results, expected: Results) -> None:
        self.step = step
        self.stats = distances(results, expected)
        self.layouts = {
            label: (reference.dtype, reference.shape)
            for label, (_, reference) in _pairs(results, expected).items()
            if dtype_code(reference.dtype) >= 0
        }
        self.faults = {
            label: note
            for label in self.layouts
            if (note := self._mismatch(label, results.get(label), expected.get(label)))
        }
        # Differences in kind that leave the values right.
        self.quirks = {
            label: note
            for label in self.layouts
            if label not in self.faults and (note := _quirk(label, results, expected))
        }
        self.needless_gradients = [
            label.name
            for label in self.layouts
            if label.kind == "gradient" and expected.get(label) is None
        ]
        self.left_out = [
            k.name for k in self.layouts if k not in self.stats and k not in self.faults
        ]

    def _mismatch(self, label: Label, actual: Tensor | None, expected: Tensor | None) -> str | None:
        if actual is None or expected is None:
            if label.kind == "output":
                return "only one side returns it"
            lost = actual is None and label in self.stats and self.stats[label].reference_norm > 0
            return "it has no gradient" if lost and label.kind == "gradient" else None
        if actual.shape != expected.shape:
            return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
        return None

    def trial(self, precision: int, labels: Sequence[Label] | None = None) -> Trial:
        """A trial with no floor yet."""
        trial = Trial(precision)
        for label in self.layouts if labels is None else labels:
            place = trial.add(label, *self.layouts[label])
            if label in self.faults:
                trial.declare(place, self.faults[label])
            elif label in self.stats:
                trial.offer(place, self.stats[label])
        return trial

    def leave_out(self, labels: Collection[Label]) -> None:
        self.left_out += [label.name for label in self.layouts if label in labels]
        self.layouts = {k: layout for k, layout in self.layouts.items() if k not in labels}
        self.quirks = {k: note for k, note in self.quirks.items() if k not in labels}

    def quirk_trial(self, precision: int) -> Trial:
        trial = self.trial(precision, list(self.quirks))
        for place, note in enumerate(self.quirks.values()):
            trial.declare(place, note, Verdict.WARN)
        return trial

    def _matched(self, trial: Trial, sample: Sample) -> Iterator[tuple[int, Stats]]:
        for place, entry in enumerate(trial.labels):
            if stats := sample[self.step].get(Label(entry["name"], entry["kind"])):
                yield place, stats

    def offer(self, trial: Trial, sample: Sample) -> None:
        for place, stats in self._matched(trial, sample):
            trial.offer(place, stats)

    def widen(self, trial: Trial, sample: Sample) -> Verdict:
        for place, stats in self._matched(trial, sample):
            trial.widen(place, stats)
        return trial.judge()


def _quirk(label: Label, results: Results, expected: Results) -> str | None:
    actual, reference = results.get(label), expected.get(label)
    if label.kind != "output" or actual is None or reference is None:
        return None
    if actual.dtype != reference.dtype:
        return f"it is {actual.dtype}, not {reference.dtype}".replace("torch.", "")
    alias = Label(label.name, ALIAS)
    return "it shares an input's memory" if alias in results and alias not in expected else None


def judge_against_eager(
    difference: Difference, references: Sequence[EagerReference], precision: torch.dtype
) -> Trial:
    """Samples the floor only until it explains the difference."""
    trial = difference.trial(dtype_code(precision))
    for reference in references:
        for sample in reference.samples(torch.finfo(precision).eps):
            if not difference.widen(trial, sample).is_wrong:
                return trial
    trial.judge()
    return trial


def judge_casts(
    difference: Difference, reference: EagerReference, precision: torch.dtype
) -> Trial | None:
    """A trial that shows that the compiled step skips a cast which matters, if it does.

    Float64 erases such a cast too, so it would side with the compiled step.
    """
    erased, kept = reference.float64, reference.float64_with_casts
    if erased is None or kept is None:
        return None
    step = difference.step
    labels = [
        label
        for label in difference.stats
        if label in kept[step]
        and label in erased[step]
        and _EXPLAINED_BY_CASTS * kept[step][label].distance < erased[step][label].distance
    ]
    trial = difference.trial(dtype_code(precision), labels)
    return trial if difference.widen(trial, kept) == Verdict.FAULT else None


def has_round_trip(program: fx.GraphModule) -> bool:
    """Whether the program rounds on purpose: it narrows a value, and goes on in a wider dtype.

    A cast that only matches the dtype of its neighbours is a rounding that a compiler may skip.
    """
    narrowed: set[fx.Node] = set()
    for node in program.graph.nodes:
        sources = [source for source in node.all_input_nodes if _width(source)]
        widest = max(map(_width, sources), default=0)
        if narrowed.intersection(sources) and _width(node) >= torch.float32.itemsize:
            return True
        passed_on = len(sources) == 1 and sources[0] in narrowed
        if 0 < _width(node) < torch.float32.itemsize and (
            passed_on or (node.target in _CASTS and widest > _width(node))
        ):
            narrowed.add(node)
    return False


def _width(node: fx.Node) -> int:
    """The bytes of a floating element; 0 for any other value."""
    value = node.meta.get("example_value")
    return value.element_size() if isinstance(value, Tensor) and value.is_floating_point() else 0
