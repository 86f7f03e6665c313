"""Compares what compiled code made with rounds of replays, until the verdict is settled."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import Comparison, Floor, Label
from gradsan.core.memory import Room
from gradsan.core.plan import Box
from gradsan.core.stats import Stats, add_box
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.replay.replay import Piece, Replay
from gradsan.pytorch.replay.rounding import Rounding, precision_of
from gradsan.pytorch.replay.tape import Heard
from gradsan.pytorch.tensors.room import within_room
from gradsan.pytorch.tensors.stats import comparable, compare, is_sparse, on_one_pattern

# Scales at which the floor is sampled again. One sample can be small by luck.
DITHERS = (0.13, 0.29, 0.41)

# The part of the budget that references may take while they wait to be compared in one launch.
_WAITING = 8
_MOST_WAITING = 1 << 27

Gradient = tuple[int, Label, Tensor]  # with its node


@dataclass
class Evidence:
    """What comparing showed of one call of a graph."""

    comparison: Comparison
    nodes: dict[int, int | None]  # of each of the comparison's tensors
    obstacles: list[str] = field(default_factory=list)  # operators that hid some of them
    # What ended the check while something was flagged, and further rounds might have excused it.
    unsettled: Exception | None = None
    rough: bool = False  # whether its figures are good only for showing that all passed
    others: dict[int, bool] = field(default_factory=dict)  # whether further nodes looked wrong

    def part(self, places: Sequence[int]) -> "Evidence":
        nodes = dict(enumerate([self.nodes[place] for place in places]))
        return Evidence(self.comparison.part(places), nodes, rough=self.rough)


def share_for_waiting(room: Room) -> tuple[int, Room]:
    """The bytes that may wait for a launch, and the room that this leaves a replay."""
    most = min(room.budget // _WAITING, _MOST_WAITING)
    return most, Room(room.budget - most, room.limit)


class Tally:
    """The statistics of tensors that come in pieces. They wait in batches, and so die young."""

    def __init__(self, room: Room) -> None:
        self._most, self.left = share_for_waiting(room)
        self._batch: list[tuple[Any, Sequence[int], Box | None, Sequence[Tensor]]] = []
        self._bytes = 0
        self._totals: dict[Any, list[Stats]] = {}

    def add(self, key: Any, shape: Sequence[int], box: Box | None, group: Sequence[Any]) -> None:
        """`group` is a value, its reference and perhaps another value, each the part in `box`."""
        if all(map(is_sparse, group)):
            group = on_one_pattern(group)
        size = group[0].shape if isinstance(group[0], Tensor) else None
        if all(comparable(item) and item.shape == size for item in group):
            # A reference that is too large for the device stays where it is.
            moves = group[1].is_cpu and not group[0].is_cpu
            self._batch.append((key, shape, box, [group[0].cpu(), *group[1:]] if moves else group))
            self._bytes += sum(item.nbytes for item in group[1:])
            if self._bytes > self._most:
                self._flush()

    def _flush(self) -> None:
        results = compare([group for *_, group in self._batch])
        for (key, shape, box, group), result in zip(self._batch, results, strict=True):
            parts = [result.stats, result.other_stats][: len(group) - 1]
            if box is None:
                self._totals[key] = parts
                continue
            totals = self._totals.setdefault(key, [Stats() for _ in parts])
            for total, part in zip(totals, parts, strict=True):
                add_box(total, part, shape, box)
        self._batch, self._bytes = [], 0

    def totals(self) -> dict[Any, list[Stats]]:
        """For each key: the value's statistics, and then the other's."""
        self._flush()
        return self._totals


@dataclass
class Round:
    """One replay. Each pair is the track that is a reference, and one that samples the floor."""

    rounding: Rounding
    pairs: Sequence[tuple[int, int | None]]
    # From the nodes that are still to be judged: the given values, and which of those are computed.
    given: Callable[[Sequence[int]], tuple[dict[int, Any], Sequence[int]]]
    # Further roots, and what sees every piece.
    extras: Sequence[int] = ()
    observe: Callable[[Room], Callable[[Piece | None], None]] | None = None


class ReplayComparison:
    """One check's tensors. The first round sees all, and each later one those that are wrong."""

    def __init__(self, joint: Joint, number: int, side: int, device: torch.device) -> None:
        """`number` is the graph's, and `side` the flag of the pass."""
        self._joint, self._number, self._device = joint, number, device
        self.comparison = Comparison(precision_of(joint, device.type), floor=Floor.SIMULATED)
        self.evidence = Evidence(self.comparison, {})
        self._actual: dict[int, list[tuple[int, Tensor]]] = {}
        self._heard: dict[Any, int] = {}
        self._taped = [node.index for node in joint.taped if node.flags & side]

    def add(self, node: int, label: Label, actual: Tensor) -> int:
        place = self.comparison.add(label, actual.dtype, actual.shape)
        self.evidence.nodes[place] = node
        if comparable(actual) or is_sparse(actual):
            self._actual.setdefault(node, []).append((place, actual))
        return place

    def settle(self, rounds: Iterable[Round], earlier: Evidence | None = None) -> Evidence:
        """If even the first round fails, what an `earlier` comparison has flagged stands."""
        roots = sorted({*self._actual, *self._taped}, key=self._joint.turns.__getitem__)
        flagged = earlier
        try:
            for one in rounds:
                within_room(self._device, functools.partial(self._hear, one, roots))
                self.comparison.judge()
                flagged, nodes = self.evidence, self.evidence.nodes.items()
                roots = sorted(
                    {n for k, n in nodes if n is not None and self.comparison.verdicts[k].is_wrong}
                )
                if not roots:
                    break
        except Exception as error:
            if flagged is None or not flagged.comparison.judge().is_wrong:
                raise
            flagged.unsettled = error.with_traceback(None)
            return flagged
        return self.evidence

    def _hear(self, one: Round, roots: Sequence[int], room: Room) -> None:
        tally, (given, judged) = Tally(room), one.given(roots)
        observe = one.observe and one.observe(room)
        wanted = set(roots)
        replay = Replay(one.rounding, given, tally.left)
        for piece in replay.run(
            [*roots, *(n for n in one.extras if n not in wanted)], judged=judged
        ):
            for place, actual, shape in self._actuals(piece, wanted):
                for pair in one.pairs:
                    values = [piece.values[track] for track in pair if track is not None]
                    tally.add((place, pair), shape, piece.box, [actual, *values])
            if observe and piece.heard is None:
                observe(piece)
            del piece
        for (place, _), (stats, *floors) in tally.totals().items():
            self.comparison.offer(place, stats)
            for floor in floors:
                self.comparison.widen(place, floor)
        if observe:
            observe(None)
        self.evidence.obstacles = list(
            dict.fromkeys(self.evidence.obstacles) | one.rounding.obstacles
        )

    def _actuals(self, piece: Piece, wanted: set[int]) -> Iterator[tuple[int, Tensor, Any]]:
        if piece.heard is not None:
            real = piece.heard.real
            if comparable(piece.heard.value):
                tensor = real.on_host() if piece.heard.value.is_cpu else real.get()
                yield self._place_of(piece.heard), tensor, real.shape
        elif piece.node.index in wanted:
            for place, actual in self._actual.get(piece.node.index, ()):
                yield place, actual[piece.box] if piece.box else actual, actual.shape

    def _place_of(self, heard: Heard) -> int:
        if heard.key not in self._heard:
            index, _, argument = heard.key
            place_in_graph = f"{self._joint.nodes[index].name}, graph {self._number}"
            name = f"argument {argument} of {heard.op} ({place_in_graph})"
            place = self.comparison.add(
                Label(name, "tensor", True), heard.real.dtype, heard.real.shape
            )
            self._heard[heard.key], self.evidence.nodes[place] = place, index
        return self._heard[heard.key]
