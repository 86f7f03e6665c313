"""How the results of one step differ from those of another."""

from collections.abc import Sequence

from torch import Tensor

from gradsan.core.compare import TensorDifference
from gradsan.core.judge import Label
from gradsan.core.native import Entry, encode_text
from gradsan.core.stats import dtype_code
from gradsan.pytorch.program.steps import ALIAS, Results
from gradsan.pytorch.tensors.stats import comparable, compare


class Difference(dict[Label, TensorDifference]):
    """One step of a run against the same step of another, with the tensors already let go."""

    def __init__(self, results: Results, expected: Results) -> None:
        pairs = _pairs(results, expected)
        measurable = {
            label: pair
            for label, pair in pairs.items()
            if all(map(comparable, pair)) and pair[0].shape == pair[1].shape
        }
        measured = dict(zip(measurable, compare(list(measurable.values())), strict=True))
        self._shapes = {label: list(reference.shape) for label, (_, reference) in pairs.items()}
        for label, (_, reference) in pairs.items():
            key, is_gradient = encode_text(f"{label.kind} {label.name}"), label.kind == "gradient"
            one = self[label] = TensorDifference(key, dtype_code(reference.dtype), is_gradient)
            if label in measured:
                one.is_measured, one.stats = True, measured[label].stats
            one.mismatch = encode_text(_mismatch(one, label, results, expected))
            one.quirk = None if one.mismatch else encode_text(_quirk(label, results, expected))
        self.needless_gradients = [
            label.name for label in self if label.kind == "gradient" and expected.get(label) is None
        ]

    def labels(self) -> list[Entry]:
        """As a comparison has them."""
        return [label._asdict() | {"shape": self._shapes[label]} for label in self]


# One run against another, step by step.
Sample = Sequence[Difference]


def _or_zeros(tensor: Tensor | None, like: Tensor) -> Tensor:
    return like.new_zeros(()).expand(like.shape) if tensor is None else tensor


def _pairs(results: Results, expected: Results) -> dict[Label, tuple[Tensor, Tensor]]:
    """A gradient that is missing, or state that did not change, counts as zeros."""
    pairs = {}
    for label in expected | results:
        actual, reference = results.get(label), expected.get(label)
        either = reference if reference is not None else actual
        if either is not None and dtype_code(either.dtype) >= 0:
            pairs[label] = (_or_zeros(actual, either), _or_zeros(reference, either))
    return pairs


def _mismatch(
    found: TensorDifference, label: Label, results: Results, expected: Results
) -> str | None:
    actual, reference = results.get(label), expected.get(label)
    if actual is None or reference is None:
        if label.kind == "output":
            return "only one side returns it"
        lost = actual is None and found.is_gradient and found.stats.reference_norm > 0
        return "it has no gradient" if lost else None
    if actual.shape != reference.shape:
        return f"its shape is {list(actual.shape)}, not {list(reference.shape)}"
    return None


def _quirk(label: Label, results: Results, expected: Results) -> str | None:
    """A difference in kind that leaves the values right."""
    actual, reference = results.get(label), expected.get(label)
    if label.kind != "output" or actual is None or reference is None:
        return None
    if actual.dtype != reference.dtype:
        return f"it is {actual.dtype}, not {reference.dtype}".replace("torch.", "")
    alias = Label(label.name, ALIAS)
    return "it shares an input's memory" if alias in results and alias not in expected else None
