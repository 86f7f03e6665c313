"""Carries an operator's error on to the parameters, since one that reaches none is no fault.

A backward pass is linear, so the error goes its own way beside the real gradients: each node is
called on it just before the engine calls it. That stops at a node that would run the user's code or
could not run twice. The parameters beyond get the error as it is there.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Comparison, Label
from gradsan.core.slopes import cancellation_floor
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import Undo, unseen
from gradsan.pytorch.internals.hooks.nodes import can_run_twice, expected_by
from gradsan.pytorch.operators.calls import KeptCall, Tensors, as_real
from gradsan.pytorch.operators.verdict import Outcome
from gradsan.pytorch.tensors.stats import stats_of


def _relative(error: float) -> Stats:
    is_finite = error < float("inf")
    stats = Stats(count=1, norm=1, reference_norm=1, distance=error if is_finite else 0)
    stats.nan = stats.nonfinite_mismatches = not is_finite
    return stats


def _size(stats: Stats) -> float:
    if stats.nonfinite_mismatches:
        return float("inf")
    return float(stats.distance / (stats.reference_norm or stats.norm or 1))


class Carrier:
    """Of one call that is wrong. `targets` gives the edges that the gradient in a slot goes to.
    `attempt` runs a piece of work, and says whether that finished."""

    def __init__(
        self,
        call: KeptCall,
        targets: Callable[[int], Sequence[tuple[Any, int]]],
        outcome: Outcome,
        attempt: Callable[[Callable[[], None]], bool],
    ) -> None:
        self._call, self._attempt = call, attempt
        figures = {place: outcome.figures(place) for place in outcome.wrong}
        # Rounding's share of the error is taken to stay the same on the way.
        self._floor_share = min(floor / error for error, floor in figures.values())
        self._targets = {slot: targets(slot) for slot in call.edges}
        self._at_the_call = {
            slot: _relative(figures[place][0])
            for slot, place in call.edges.items()
            if place in figures
        }
        self._errors: dict[Any, Tensors] = {}  # that wait for each node
        self._latest: dict[Any, Stats] = {}  # of those, as they were last measured
        self._reached: dict[int, tuple[Tensor, Stats]] = {}
        self._undos: list[Undo] = []

    def carry(self, real: Tensors, exact: Tensors) -> None:
        """While the pass has yet to go on from the call."""
        slots = {self._call.edges[slot]: slot for slot in self._at_the_call}
        for place, slot in slots.items():
            error = real[place].to(exact[place].device) - exact[place]
            is_complex = self._call.shapes[place][1].is_complex
            error = torch.view_as_complex(error.contiguous()) if is_complex else error
            self._send(*self._targets[slot][0], error, self._at_the_call[slot])
        self._at_the_call = {}

    def _send(self, node: Any, number: int, error: Tensor, stats: Stats) -> None:
        if node not in self._errors:
            self._errors[node], self._latest[node] = {}, stats
            self._undos.append(node.register_prehook(functools.partial(self._before, node)).remove)
        shape, dtype, device = expected_by(node)[number]
        error, waiting = error.sum_to_size(shape).to(device, dtype), self._errors[node]
        waiting[number] = waiting[number] + error if number in waiting else error

    @unseen
    def _before(self, node: Any, gradients: Sequence[Any]) -> None:
        if node in self._errors and self._attempt(lambda: self._pass_through(node, gradients)):
            del self._latest[node]
        self._errors.pop(node, None)

    def _pass_through(self, node: Any, gradients: Sequence[Any]) -> None:
        errors = self._errors[node]
        reals = {
            k: torch.zeros_like(one) if gradients[k] is None else gradients[k]
            for k, one in errors.items()
        }
        pairs = ((as_real(reals[k].detach().to_dense()), as_real(errors[k])) for k in errors)
        stats = max(
            (stats_of(one, (one - error).nan_to_num(0, 0, 0)) for one, error in pairs), key=_size
        )
        self._latest[node] = stats
        if not can_run_twice(node):
            self._reach([node], stats)
            return
        results = node(*(errors.get(k) for k in range(len(gradients))))
        results = results if isinstance(results, tuple) else (results,)
        for (target, number), error in zip(node.next_functions, results, strict=True):
            if target is not None and error is not None:
                self._send(target, number, error.to_dense(), stats)

    def _reach(self, nodes: list[Any], stats: Stats) -> None:
        for leaf in training.leaves_among(training.nodes_from(nodes)):
            if id(leaf) not in self._reached or _size(stats) > _size(self._reached[id(leaf)][1]):
                self._reached[id(leaf)] = leaf, stats

    @property
    def leaves(self) -> list[Tensor]:
        """That the error has reached."""
        return [leaf for leaf, _ in self._reached.values()]

    def conclude(self, name_of: Callable[[Tensor], str]) -> Comparison:
        """After the pass. It has the gradients of the leaves that the error has reached."""
        for undo in self._undos:
            undo()
        for slot, stats in self._at_the_call.items():
            self._reach([node for node, _ in self._targets[slot]], stats)
        for node, stats in self._latest.items():
            self._reach([node], stats)
        precision = dtype_code(self._call.precision)
        comparison, reached = Comparison(precision), self._reached.values()
        measured = [one for _, one in reached if one.count > 1]
        peers = max((one.reference_norm / one.count**0.5 for one in measured), default=0)
        for leaf, stats in reached:
            index = comparison.add(Label(name_of(leaf), "gradient"), leaf.dtype, leaf.shape)
            comparison.offer(index, stats)
            floor = self._floor_share * stats.distance
            if stats.count > 1 and stats.reference_norm < peers * stats.count**0.5 / 64:
                floor = max(floor, cancellation_floor(precision, peers, stats.count))
            comparison.widen(index, Stats(count=stats.count, distance=floor))
        return comparison
