"""Finds a cast that the program means and that the compiled step skips."""

import torch
from torch import Tensor, fx

from gradsan.core.judge import Trial, Verdict
from gradsan.core.stats import dtype_code
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.reference import EagerReference

# The casts that the user wrote are the reason for eager's distance from float64 if keeping them
# brings float64 this many times nearer.
_EXPLAINED_BY_CASTS = 10
_CASTS = ("to", "type", "type_as", "half", "bfloat16", "float", "double")


def is_cast(node: fx.Node) -> bool:
    return node.target in _CASTS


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
            passed_on or (is_cast(node) and widest > _width(node))
        ):
            narrowed.add(node)
    return False


def _width(node: fx.Node) -> int:
    """The bytes of a floating element; 0 for any other value."""
    value = node.meta.get("example_value")
    return value.element_size() if isinstance(value, Tensor) and value.is_floating_point() else 0
