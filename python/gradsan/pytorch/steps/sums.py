"""Whether a half-precision `.grad` still is the sum of what the backward passes gave it.

A few elements of each gradient are summed twice: as autograd does, and in float32. Both sums start
anew wherever `.grad` is no longer what autograd left, so a script's own edits are no fault.

FSDP2 gives autograd a parameter of its own, and adds each pass's gradient to the shard itself.
There this rank's terms are summed in the shard's dtype. They are noisier than the mean of all
ranks, so they round away less.
"""

import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.core.judge import Comparison, Label
from gradsan.core.stats import dtype_code
from gradsan.core.steps import Rule, violation
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.graph.sites import Line, site_of_line
from gradsan.pytorch.internals.hooks.functions import version_of
from gradsan.pytorch.internals.tensors import shard_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.tensors.copies import LOW_PRECISION, coarsest
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable, compare

_ELEMENTS = 2048


@dataclasses.dataclass
class _Sum:
    name: str
    like: Any
    rounded: Tensor
    exact: Tensor
    squares: Tensor  # of the terms, each of which has a rounding of its own
    terms: int = 1


class _Shard(NamedTuple):
    total: _Sum
    gradient: "weakref.ref[Tensor]"
    writes: int


def _writes_to(gradient: Tensor) -> int:
    return version_of(gradient) + version_of(shard_of(gradient))


def can_round_away(parameter: Tensor) -> bool:
    dtype = getattr(parameter, "grad_dtype", None) or parameter.dtype
    return dtype in LOW_PRECISION and comparable(parameter)


def _added(known: _Sum, held: Tensor, term: Tensor, goes_on: Tensor) -> _Sum:
    """`held` is the sum so far, which starts anew unless it `goes_on`."""
    return dataclasses.replace(
        known,
        rounded=held + term.to(held.dtype),
        exact=torch.where(goes_on, known.exact, held.float()) + term,
        squares=torch.where(goes_on, known.squares, 0) + term.float().square(),
        terms=known.terms + 1,
    )


class Sums:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._sums: dict[int, _Sum] = {}
        self._firsts: dict[int, _Sum] = {}  # of this pass, for leaves that had no gradient
        self._shards: dict[int, _Shard] = {}

    @property
    def has_sums(self) -> bool:
        return any(one.terms > 1 for one in self._sums.values())

    def add(self, parameter: Tensor, gradients: Sequence[Any]) -> None:
        """Hears of a gradient that is about to be added to `.grad`."""
        known, old = self._sums.pop(id(parameter), None), parameter.grad
        if not comparable(gradients[0]) or not (old is None or comparable(old)):
            return
        term = sample(gradients[0], _ELEMENTS)
        held = torch.zeros_like(term) if old is None else sample(old, _ELEMENTS)
        if known is None or old is None or known.rounded.shape != held.shape:
            name, zeros = (
                self._names.name_of(parameter),
                torch.zeros_like(held, dtype=torch.float32),
            )
            known = _Sum(name, (parameter.dtype, parameter.shape), held, held.float(), zeros, 0)
        self._sums[id(parameter)] = _added(known, held, term, (held == known.rounded).all())
        if old is None:
            self._firsts[id(parameter)] = self._sums[id(parameter)]

    def after_pass(self) -> None:
        firsts, self._firsts = self._firsts, {}
        for key, total in firsts.items():
            holder = self._names.holder_of(key)
            gradient = None if holder is None or id(holder) == key else holder.grad
            if gradient is None or gradient.dtype not in LOW_PRECISION:
                self._shards.pop(key, None)
                continue
            known = self._shards.get(key)
            if known and known.gradient() is gradient and _writes_to(gradient) > known.writes:
                goes_on = total.rounded.new_ones((), dtype=torch.bool)
                total = _added(known.total, known.total.rounded, total.rounded, goes_on)
            self._sums[key] = total
            self._shards[key] = _Shard(total, weakref.ref(gradient), _writes_to(gradient))

    def before_pass(self) -> None:
        """A shard that the script has edited starts anew."""
        self._shards = {
            key: one
            for key, one in self._shards.items()
            if (gradient := one.gradient()) is not None and _writes_to(gradient) == one.writes
        }

    def forget(self) -> None:
        self._sums, self._firsts, self._shards = {}, {}, {}

    def judge(self, step: int, line: Line | None) -> Iterator[Judged]:
        sums = [one for one in self._sums.values() if one.terms > 1]
        self.forget()
        if not sums:
            return
        dtype = coarsest(one.rounded.dtype for one in sums)
        comparison, share = Comparison(dtype_code(dtype)), torch.finfo(dtype).eps / 4
        groups = [(one.rounded, one.exact, one.exact + share * one.squares.sqrt()) for one in sums]
        for one, pair in zip(sums, compare(groups), strict=True):
            place = comparison.add(Label(one.name, "gradient", internal=True), *one.like)
            comparison.offer(place, pair.stats)
            comparison.widen(place, pair.other_stats)
        words = {
            "passes": max(one.terms for one in sums),
            "dtype": str(dtype).removeprefix("torch."),
        }
        told = violation(Rule.NARROW_SUM, step, site_of_line(line), None, words)
        yield Judged(comparison, step, told["cause"], lenient=True, against=told["against"])
