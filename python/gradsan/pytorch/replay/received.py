"""What one call of a backward graph received, as the values that a replay starts from."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gradsan.core.graph import Flag, Kind, Role
from gradsan.core.memory import Room
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import resolve
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.replay.operators import undo_reshape
from gradsan.pytorch.replay.replay import Piece, Replay
from gradsan.pytorch.replay.rounding import UNKNOWN, Rounding, Track
from gradsan.pytorch.tensors.snapshots import Snapshot


class Received:
    """`saved` is all that the compiled code got. `given` lacks the statistics to derive again."""

    def __init__(self, joint: Joint, call: Call) -> None:
        assert call.current is not None
        self.joint, self.device = joint, call.device
        self._tape, self.symbols = call.current.tape, call.symbols
        self.saved = call.current.inputs | joint.rows_in(call.current.inputs)
        roles = joint.analysis.roles
        self.given = {i: value for i, value in self.saved.items() if not roles[i] & Role.DERIVED}
        for node in reversed(joint.nodes):
            wanted = roles[node.index] & Role.RECOVERED or node.kind == Kind.SYMBOL
            if wanted and node.index not in self.saved and not node.flags & Flag.IN_BACKWARD:
                try:
                    self.given[node.index] = self._recover(node.index)
                except LookupError:
                    self.given[node.index] = UNKNOWN

    def _recover(self, index: int) -> Any:
        """A size, or a value of which a reshape was saved."""
        node = self.joint.nodes[index]
        if node.kind == Kind.SYMBOL:
            return resolve(node.expression, self.symbols)
        reshape = self.joint.analysis.recovered_from[index]
        value = self.saved[reshape] if reshape in self.saved else self.given[reshape]
        undo = functools.partial(undo_reshape, self.joint.nodes[reshape], node, self.symbols)
        if isinstance(value, Snapshot):
            return value.rearranged(undo)
        return value if value is UNKNOWN else undo(value)

    def rounding(self, wide: torch.dtype, tracks: Sequence[Track]) -> Rounding:
        return Rounding(self.joint, self.symbols, wide, tracks, backward=True, tape=self._tape)

    def replay(
        self,
        wide: torch.dtype,
        tracks: Sequence[Track],
        roots: Sequence[int],
        room: Room,
        *,
        whole: bool = False,
        or_copy: int = 0,
    ) -> Iterator[Piece]:
        pieces = Replay(self.rounding(wide, tracks), self.given, room).run(
            roots, whole=whole, or_copy=or_copy
        )
        return filter(lambda piece: piece.heard is None, pieces)
