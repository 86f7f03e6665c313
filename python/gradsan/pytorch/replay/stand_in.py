"""Plays a graph's compiled code in float64, for the `trace` check."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import lacks_memory
from gradsan.core.graph import Flag, Kind
from gradsan.core.memory import Room
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Symbols, resolve
from gradsan.pytorch.graph.tags import is_attention
from gradsan.pytorch.internals.dispatch import in_this_thread, without_autocast
from gradsan.pytorch.replay import operators
from gradsan.pytorch.replay.attention import PlainAttention
from gradsan.pytorch.replay.operators import Inputs, widened
from gradsan.pytorch.replay.replay import Replay
from gradsan.pytorch.replay.rounding import UNKNOWN, Rounding, Track
from gradsan.pytorch.tensors.copies import duplicate, overwrite
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all

WIDE = torch.float64
SEEDS = ("prims.inductor_seeds", "prims.inductor_seed", "prims.inductor_lookup_seed")
_DRAWS = re.compile("dropout|rand|bernoulli|uniform|normal|exponential")


class _Exact(Rounding):
    """Leaves nothing in low precision, and draws the numbers that the eager side draws."""

    def __init__(self, joint: Joint, symbols: Symbols, own: PlainAttention) -> None:
        super().__init__(joint, symbols, WIDE, [Track()])
        self._own = own

    def _value(self, node: Node, inputs: Inputs, track: Track) -> Any:
        if node.op in SEEDS:
            return torch.zeros(node.shape, dtype=torch.int64, device=node.device)
        if node.op in ("prims.inductor_random", "aten.rand", "aten.randn"):
            with in_this_thread(self._own):
                return self._draw(node, inputs)
        if is_attention(node.target):
            wide = [widened(value, WIDE) for value in inputs]
            return self._own.attend(node.target, *operators.arguments(node, wide))
        if node.kind == Kind.RANDOM:
            with in_this_thread(self._own):
                return operators.run_wide(node, inputs, WIDE)
        if node.op == "gradsan.pin":
            return operators.run_wide(node, inputs, WIDE)
        if node.op == "aten.clone":
            return operators.call(node, inputs)  # AOTAutograd relies on an output's own memory.
        if node.kind == Kind.PIN:
            # A cast to float8. As on the eager side, it rounds once, from float64.
            return inputs[0].to(node.dtype)
        return super()._value(node, inputs, track)

    def _wide(self, node: Node, inputs: Inputs) -> Any:
        try:
            return operators.run_wide(node, inputs, WIDE)
        except (RuntimeError, TypeError, AssertionError) as error:
            # What has rounded only for want of memory would look like a fault.
            if lacks_memory(error):
                raise
            return self._native(node, inputs)

    def _draw(self, node: Node, inputs: Inputs) -> Tensor:
        (size, *others), _ = operators.arguments(node, inputs)
        mode = others[1] if others else node.op.removeprefix("aten.")
        draw = self._own.draws.uniform if mode == "rand" else self._own.draws.normal
        assert node.device is not None
        # Noise like a tensor that is not contiguous is drawn in memory order, and then permuted.
        noise = node.index
        for user in self.joint.nodes[node.index :]:
            if user.inputs[:1] != [noise] or not _DRAWS.search(user.part_of):
                continue
            if user.kind == Kind.CAST:
                noise = user.index
            elif user.op == "aten.permute":
                order = user.args[1]
                drawn = draw([size[axis] for axis in order], node.device)
                return drawn.permute([order.index(axis) for axis in range(len(order))])
        return draw(size, node.device)


class StandIn:
    """Plays the compiled forward and backward graphs for one call, in float64 throughout.

    If it `parks`, what the backward graph needs waits on the host.
    """

    def __init__(self, joint: Joint, own: PlainAttention, room: Room, *, parks: bool) -> None:
        self._joint, self._own, self._room, self._parks = joint, own, room, parks
        self._symbols: Symbols = {}
        self._kept: dict[int, Any] = {}

    def forward(self, args: list[Any]) -> list[Any]:
        joint = self._joint
        inputs = dict(zip(joint.forward_inputs, args, strict=True))
        self._symbols = joint.bind_symbols(inputs)
        writes = [node for node in joint.mutations if node.inputs[0] in inputs]
        targets = {n.index: inputs[n.inputs[0]] for n in writes if n.flags & Flag.IN_FORWARD}
        inputs |= {node.inputs[0]: duplicate(inputs[node.inputs[0]]) for node in writes}
        # Draws happen in the program's order, and backward reuses them.
        nodes = (node for node in joint.nodes if node.flags & (Flag.IN_FORWARD | Flag.IN_BACKWARD))
        draws = [node.index for node in nodes if node.kind in (Kind.RANDOM, Kind.SEEDED)]
        results = self._run(inputs, [*draws, *targets, *joint.forward_outputs], keep=True)
        # The arguments are copies, and AOTAutograd may return one as an output.
        for index, target in targets.items():
            overwrite(target.data, contents(self._kept[index]))
        return [results.get(index) for index in joint.forward_outputs]

    def backward(self, args: list[Any]) -> list[Any]:
        joint = self._joint
        inputs = dict(zip(joint.backward_inputs, args, strict=True)) | self._kept
        inputs |= joint.rows_in(inputs)
        for node in joint.nodes:
            if node.kind == Kind.SYMBOL and not node.flags & Flag.IN_BACKWARD:
                try:
                    inputs.setdefault(node.index, resolve(node.expression, self._symbols))
                except LookupError:
                    inputs.setdefault(node.index, UNKNOWN)
        results = self._run(inputs, joint.backward_outputs, keep=False)
        return [results.get(index) for index in joint.backward_outputs]

    def unrounded(self, node: int | None) -> Any:
        """The value of an output of the forward pass, or None."""
        return None if node is None else contents(self._kept.get(node))

    def _run(self, given: dict[int, Any], roots: Sequence[int | None], *, keep: bool) -> Any:
        """The roots as the compiled code would return them."""
        wanted = dict.fromkeys(index for index in roots if index is not None)
        replay = Replay(_Exact(self._joint, self._symbols, self._own), given, self._room)
        results = {}
        with without_autocast():
            for node, (value,), *_ in replay.run([*wanted], whole=True):
                if isinstance(value, Tensor):
                    value = value.to(node.device)
                if keep:
                    parks = self._parks and isinstance(value, Tensor) and node.index not in given
                    self._kept[node.index] = snapshot_all({0: value})[0] if parks else value
                results[node.index] = operators.as_traced(node, value, self._symbols, layout=True)
        return results
