"""What a backward pass is made of, and how far that vouches for each of its parameters."""

import array
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import CoverageStatus
from gradsan.core.operators import Link, Turn, spread
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.operators.calls import KeptCall

UNMEASURED = -1.0


def has_a_parameter(leaves: Sequence[Tensor]) -> bool:
    return True in {isinstance(one, torch.nn.Parameter) for one in leaves}


@dataclasses.dataclass(eq=False)
class Case:
    """Calls that are alike, so that the verdict on one stands for all."""

    name: str
    status: CoverageStatus = CoverageStatus.UNCHECKED
    error: float = UNMEASURED
    floor: float = 0.0
    precision: torch.dtype = torch.float64
    is_kernel: bool = False  # Whether that is a gap is for the ledger to say.
    obstacle: str | None = None  # why it cannot be judged at all
    is_settled: bool = False  # until its next turn
    turn: Turn = dataclasses.field(default_factory=Turn)
    step: int = -1  # the latest in which it was called, counted over those that are listened to
    waits: bool = False  # whether that step's round has left it out
    failures: int = 0  # in this turn
    has_failed: bool = False
    # Which of its calls in a forward pass is kept. That moves on if the one kept tells nothing.
    chosen: int = 0
    calls: int = 0
    kept: "weakref.WeakSet[KeptCall]" = dataclasses.field(default_factory=weakref.WeakSet)

    @property
    def is_open(self) -> bool:
        return not (self.is_settled or self.waits or self.obstacle)

    @property
    def is_unheard(self) -> bool:
        """Its calls were made before listening began."""
        return self.step < 0 and not self.obstacle

    def link(self) -> Link:
        has_own_entry = self.is_kernel or self.obstacle
        return Link(CoverageStatus.JUDGED if has_own_entry else self.status, self.error, self.floor)


class Links:
    """The nodes of one pass, with those of the passes that they start. It keeps none of the latter,
    whose leaves are activations."""

    def __init__(self) -> None:
        self.cases: list[Case | None] = []  # None for a node that computes nothing
        self._edges = array.array("i")
        self._places: list[dict[Any, int]] = []  # of each pass that is under way
        self.leaves: dict[int, Tensor] = {}  # that get a gradient
        self.has_parameters = False  # among all of its leaves

    def open(
        self, started: training.Pass, case_of: Callable[[Any], Case | None], within: Any
    ) -> None:
        """`within` is the node that has started this pass, if one has."""
        outer = self._places[-1] if self._places else {}
        places = {node: len(self.cases) + k for k, node in enumerate(started.nodes)}
        self._places.append(places)
        self.cases += map(case_of, started.nodes)
        asked, leaves = set(map(id, started.inputs)), training.leaves_among(started.nodes)
        self.has_parameters |= has_a_parameter(leaves)
        for node, place in places.items():
            targets = [places[one] for one, _ in node.next_functions if one is not None]
            if training.is_accumulator(node) and (not asked or id(node.variable) in asked):
                if isinstance(node.variable, torch.nn.Parameter) or within not in outer:
                    self.leaves[place] = node.variable
                else:
                    targets = [outer[one] for one, _ in within.next_functions if one in outer]
            for target in targets:
                self._edges.extend((place, target))
        for root in training.nodes_at(started.roots) if within in outer else ():
            self._edges.extend((outer[within], places[root]))

    def has(self, node: Any) -> bool:
        """Among those of the innermost pass that is under way."""
        return bool(self._places) and node in self._places[-1]

    def close(self) -> None:
        self._places.pop()

    def _spread(self, links: Sequence[Link]) -> dict[int, Link]:
        given = (Link * len(links))(*links)
        spread(given, len(links), self._edges.buffer_info()[0], len(self._edges) // 2)
        return {place: given[place] for place in self.leaves}

    def worst(self) -> dict[int, Link]:
        """The worst link on the way to each leaf, by the leaf's place."""
        plain = Link(CoverageStatus.JUDGED, UNMEASURED, 0)
        return self._spread([plain if one is None else one.link() for one in self.cases])

    def behind(self) -> Iterator[tuple[Case, list[int]]]:
        """The leaves behind each kernel, and behind each operator that cannot be judged."""
        opaque = {one.name: one for one in self.cases if one and (one.is_kernel or one.obstacle)}
        for name, case in opaque.items():
            marks = [
                Link(bool(one and one.name == name and (one.is_kernel or one.obstacle)), 0, 0)
                for one in self.cases
            ]
            yield case, [place for place, one in self._spread(marks).items() if one.status]
