"""Whether a checkpoint computes the same values the second time."""

import collections
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Comparison, Label
from gradsan.core.stats import dtype_code
from gradsan.core.steps import Rule, violation
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.graph.sites import Line, site_of_line, users_line
from gradsan.pytorch.internals.hooks.checkpoints import callers_of_checkpoint
from gradsan.pytorch.internals.hooks.functions import version_of
from gradsan.pytorch.internals.tensors import base_of, has_memory, is_fake, storage_address
from gradsan.pytorch.tensors.copies import coarsest
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable, compare

_ELEMENTS = 512
_MOST_VALUES = 4096  # of one step


def _is_readable(tensor: Any) -> bool:
    if not comparable(tensor) or is_fake(tensor) or not has_memory(tensor):
        return False
    is_number = tensor.dtype == torch.bool or (tensor.is_floating_point() and tensor.itemsize > 1)
    return bool(is_number and tensor.numel() and tensor.untyped_storage().nbytes())


def _is_a_mask(values: Tensor) -> bool:
    """Any other value without a gradient may be a kernel's scratch memory."""
    return values.dtype == torch.bool or bool(
        ((values == 0) | (values == values.max())).all() and values.any() and not values.all()
    )


class Recomputes:
    def __init__(self) -> None:
        self._pairs: list[tuple[Line | None, bool, Tensor, Tensor]] = []
        self.count = 0  # of the values that have been sampled in this step

    def hear(self, tensor: Any, *, is_output: bool = False) -> Callable[[Any], None] | None:
        """Of a value in the forward pass. What it returns gets the recomputed one."""
        if self.count >= _MOST_VALUES or not _is_readable(tensor):
            return None
        base = tensor if (viewed := base_of(tensor)) is None else viewed
        if base.is_leaf and base.requires_grad:
            return None  # A weight is not computed, and may be sharded or updated by then.
        self.count += 1
        line, first = users_line(callers_of_checkpoint()), sample(tensor, _ELEMENTS)
        is_activation, version = is_output or tensor.requires_grad, version_of(tensor)
        original = weakref.ref(base)

        def again(second: Any) -> None:
            if not _is_readable(second):
                return
            # This comes after the whole recomputation, which may have gone on to write to the
            # value. Only state that outlives both passes must be as it was.
            kept = original()
            is_state = kept is not None and storage_address(kept) == storage_address(second)
            is_as_saved = is_output or is_state or version_of(second) == version
            if is_as_saved and (values := sample(second, _ELEMENTS)).shape == first.shape:
                self._pairs.append((line, is_activation, first, values))

        return again

    def judge(self, step: int) -> Iterator[Judged]:
        pairs, self._pairs = self._pairs, []
        differing: dict[Line | None, list[Any]] = collections.defaultdict(list)
        comparisons: Sequence[Any] = compare([(second, first) for _, _, first, second in pairs])
        for (line, is_activation, first, _), one in zip(pairs, comparisons, strict=True):
            if one.stats.distance > 0 and (is_activation or _is_a_mask(first)):
                differing[line].append((first.dtype, one.stats))
        precision = coarsest(first.dtype for _, _, first, _ in pairs if first.is_floating_point())
        for line, values in differing.items():
            comparison = Comparison(dtype_code(precision))
            for dtype, stats in values:
                comparison.offer(
                    comparison.add(Label("a recomputed value", "saved", True), dtype, ()), stats
                )
            told = violation(Rule.RECOMPUTED, step, site_of_line(line), None, None)
            yield Judged(comparison, step, told["cause"], lenient=True, against=told["against"])
