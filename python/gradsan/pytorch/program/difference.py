"""How the results of one step differ from those of another."""

from collections.abc import Collection, Iterator, Sequence

from torch import Tensor

from gradsan.core.judge import Label, Trial, Verdict
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.program.steps import ALIAS, Results
from gradsan.pytorch.tensors.stats import comparable, compare

# How far another legitimate run is from eager: for each step, by tensor.
Sample = list[dict[Label, Stats]]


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

    def know(self, trial: Trial, exact: Sample) -> None:
        for place, stats in self._matched(trial, exact):
            trial.know(place, stats)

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
