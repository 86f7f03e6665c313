"""Sees a kernel write over a tensor that another node has yet to read. It runs nothing again.

Autograd notices no write by Triton, NumPy or C++, and no write at all to a gradient. Many kernels
reuse their inputs on purpose, which does no harm while nobody else reads those.
"""

import collections
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.core.judge import Comparison
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.internals.autograd import sequence_number_of
from gradsan.pytorch.internals.hooks.functions import saved_by, version_of
from gradsan.pytorch.internals.hooks.training import is_accumulator
from gradsan.pytorch.internals.tensors import storage_address
from gradsan.pytorch.kernels.kernel import Kernel
from gradsan.pytorch.tensors.layouts import extent_of, is_dense
from gradsan.pytorch.tensors.sketch import sketch
from gradsan.pytorch.tensors.stats import comparable, stats_of

Edge = tuple[Any, int]


class Graph:
    """The nodes of a backward pass. Those with higher sequence numbers run first."""

    def __init__(self, nodes: Sequence[Any]) -> None:
        self._nodes = nodes

    @functools.cached_property
    def saved(self) -> dict[int, list[tuple[Any, Tensor]]]:
        """By the address of its memory."""
        saved = collections.defaultdict(list)
        for node in self._nodes:
            for tensor in filter(comparable, saved_by(node)):
                saved[storage_address(tensor)].append((node, tensor))
        return saved

    @functools.cached_property
    def producers(self) -> dict[Edge, list[tuple[int, Any, int]]]:
        """The nodes that give a gradient to each edge, each with its number and its slot."""
        producers = collections.defaultdict(list)
        for node in self._nodes:
            for slot, edge in enumerate(node.next_functions):
                if edge[0] is not None:
                    producers[edge].append((sequence_number_of(node), node, slot))
        return producers

    def waiting_at(self, number: int) -> Iterator[tuple[Any, int, Any]]:
        """Each gradient that has been given and not yet used or added to, when the node with that
        number runs: who gives it, in which slot, and to whom."""
        for (target, _), givers in self.producers.items():
            early = [one for one in givers if one[0] > number]
            waits = (
                len(givers) > 1 if is_accumulator(target) else sequence_number_of(target) < number
            )
            if len(early) == 1 and waits:
                yield early[0][1], early[0][2], target


class _Written(NamedTuple):
    """An input that forward has overwritten. It holds none of its memory."""

    name: str
    stats: Stats
    like: Tensor  # on the meta device
    address: int
    source: Any  # its node, or the id of a leaf
    slot: int


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Only if that is sure, which it is not for two slices with gaps."""
    (a_start, a_end), (b_start, b_end) = extent_of(a), extent_of(b)
    alike = (a.shape, a.stride(), a_start) == (b.shape, b.stride(), b_start)
    within = (is_dense(a) and a_start <= b_start and b_end <= a_end) or (
        is_dense(b) and b_start <= a_start and a_end <= b_end
    )
    return a.dtype == b.dtype and (alike or within)


def _name_of(node: Any) -> str:
    return "a leaf's accumulation" if is_accumulator(node) else str(node.name())


class Overwrites:
    """For one call. Make it before the forward pass."""

    def __init__(self, kernel: Kernel, args: Sequence[Any], step: int) -> None:
        self._kernel, self._step = kernel, step
        # A parameter, like a buffer, may be changed on purpose.
        self._before = {
            kernel.input_name(place): (one, version_of(one), sketch(one.detach()))
            for place, one in enumerate(args)
            if comparable(one) and one.requires_grad and not isinstance(one, torch.nn.Parameter)
        }
        self._names = {storage_address(one): name for name, (one, _, _) in self._before.items()}
        self._written: list[_Written] = []
        self._at_risk: list[tuple[str, Any, Tensor]] = []  # with its name and its reader
        self._waiting: list[tuple[Any, weakref.ref[Tensor]]] = []
        self._sketches: list[Tensor] = []

    def after_forward(self) -> None:
        for name, (tensor, version, before) in self._before.items():
            stats = stats_of(sketch(tensor.detach()), before)
            if stats.distance > 0 and version_of(tensor) == version:
                room = torch.empty(extent_of(tensor)[1], dtype=tensor.dtype, device="meta")
                like = room.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
                source = (tensor.grad_fn or id(tensor), tensor.output_nr)
                self._written.append(_Written(name, stats, like, storage_address(tensor), *source))
        self._before = {}

    def _judged(self, part: str, name: str, reader: Any, like: Tensor, stats: Stats) -> Judged:
        comparison = Comparison(dtype_code(like.dtype))
        comparison.offer(
            comparison.add(self._kernel.label(name, "tensor"), like.dtype, like.shape), stats
        )
        cause = self._kernel.cause(
            "overwritten-tensor", part=part, input=name, reader=_name_of(reader)
        )
        return Judged(
            comparison, self._step, cause, lenient=True, against="what the tensor held before"
        )

    def before_pass(self, graph: Graph, node: Any) -> Iterator[Judged]:
        number = sequence_number_of(node)
        for address, name in self._names.items():
            earlier = (
                one for one in graph.saved.get(address, ()) if sequence_number_of(one[0]) < number
            )
            self._at_risk += [(name, *one) for one in earlier]
        for one in self._written:
            readers = [
                reader
                for _, reader, saved in self._at_risk
                if storage_address(saved) == one.address and _overlap(saved, one.like)
            ]
            for target, slot in node.next_functions:
                source = id(target.variable) if is_accumulator(target) else target
                if (source, slot) == (one.source, one.slot):
                    readers += [
                        n for later, n, _ in graph.producers[target, slot] if later > number
                    ]
            if readers:
                yield self._judged("forward", one.name, readers[0], one.like, one.stats)

    def on_waiting(self, reader: Any, gradient: Any) -> None:
        if comparable(gradient):
            self._waiting.append((reader, weakref.ref(gradient)))

    def before_backward(self, tangents: Sequence[Any]) -> None:
        addresses = {storage_address(one) for one in tangents if comparable(one)}
        waiting, self._waiting = self._waiting, []
        for reader, reference in waiting:
            if (gradient := reference()) is not None and storage_address(gradient) in addresses:
                self._at_risk.append(("grad_output", reader, gradient))
        self._sketches = [sketch(tensor.detach()) for _, _, tensor in self._at_risk]

    def after_backward(self) -> Iterator[Judged]:
        at_risk, self._at_risk = self._at_risk, []
        for (name, reader, tensor), before in zip(at_risk, self._sketches, strict=False):
            if (stats := stats_of(sketch(tensor.detach()), before)).distance > 0:
                yield self._judged("backward", name, reader, tensor, stats)
