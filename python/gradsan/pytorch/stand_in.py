"""Plays a graph's compiled code in float64, for the `trace` check."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan._graph import Flag, Kind
from gradsan.pytorch import operators
from gradsan.pytorch.attention import run_attention_wide
from gradsan.pytorch.joint import Joint, Node, Symbols, resolve
from gradsan.pytorch.operators import Values
from gradsan.pytorch.randomness import Draws
from gradsan.pytorch.replay import Later, Replay, Track
from gradsan.pytorch.tensors import duplicate, overwrite

WIDE = torch.float64


SEEDS = ("prims.inductor_seeds", "prims.inductor_seed", "prims.inductor_lookup_seed")


_DRAWS = re.compile("dropout|rand|bernoulli|uniform|normal|exponential")


class _ExactReplay(Replay):
    """Leaves nothing in low precision, and draws the numbers that the eager side draws."""

    def __init__(self, joint: Joint, symbols: Symbols, draws: Draws) -> None:
        super().__init__(joint, symbols, WIDE, backward=False)
        self._draws = draws

    def _value(self, node: Node, track: Track) -> Any:
        values = track.values
        if node.op in SEEDS:
            return torch.zeros(node.shape, dtype=torch.int64, device=self._device(node, values))
        if node.op == "prims.inductor_random":
            return self._draw(node, values)
        if node.kind == Kind.ATTENTION:
            return run_attention_wide(node, values, WIDE)
        if node.kind == Kind.RANDOM or node.op == "gradsan.pin":
            return operators.run_wide(node, values, WIDE)
        if node.kind == Kind.PIN:
            # A cast to float8. As on the eager side, it rounds once, from float64.
            return values[node.inputs[0]].to(node.dtype)
        return super()._value(node, track)

    def _draw(self, node: Node, values: Values) -> Tensor:
        (size, seed, mode), _ = operators.wide_arguments(node, values, WIDE)
        draw = self._draws.uniform if mode == "rand" else self._draws.normal
        # Noise like a tensor that is not contiguous is drawn in memory order, and then permuted.
        for user in self.joint.nodes[node.index :]:
            if (
                user.op == "aten.permute"
                and user.inputs[0] == node.index
                and _DRAWS.search(user.part_of)
            ):
                order = user.args[1]
                drawn = draw([size[axis] for axis in order], seed.device)
                return drawn.permute([order.index(axis) for axis in range(len(order))])
        return draw(size, seed.device)

    def _device(self, node: Node, values: Values) -> torch.device:
        devices = [item for item in node.args if isinstance(item, torch.device)]
        return devices[0] if devices else values[node.inputs[0]].device


class StandIn:
    """Plays the compiled forward and backward graphs for one call, in float64 throughout."""

    def __init__(self, joint: Joint, draws: Draws) -> None:
        self._joint = joint
        self._draws = draws
        self._symbols: Symbols = {}
        self._kept: Values = {}

    def forward(self, args: list[Any]) -> list[Any]:
        joint = self._joint
        inputs = dict(zip(joint.forward_inputs, args, strict=True))
        self._symbols = joint.bind_symbols(inputs)
        writes = [n for n in joint.nodes if n.kind == Kind.MUTATION and n.inputs[0] in inputs]
        targets = {n.index: inputs[n.inputs[0]] for n in writes if n.flags & Flag.IN_FORWARD}
        inputs |= {node.inputs[0]: duplicate(inputs[node.inputs[0]]) for node in writes}
        # Draws happen in the program's order, and backward reuses them.
        draws = [n.index for n in joint.nodes if n.kind in (Kind.RANDOM, Kind.SEEDED)]
        self._kept = self._run(inputs, [*draws, *targets, *joint.forward_outputs])
        # The arguments are copies, and AOTAutograd may return one as an output.
        for index, target in targets.items():
            overwrite(target.data, self._kept[index])
        return self._results(joint.forward_outputs, self._kept)

    def backward(self, args: list[Any]) -> list[Any]:
        joint = self._joint
        inputs = dict(zip(joint.backward_inputs, args, strict=True)) | self._kept
        for node in joint.nodes:
            if node.kind == Kind.SYMBOL and not node.flags & Flag.IN_BACKWARD:
                inputs.setdefault(
                    node.index, Later(functools.partial(resolve, node.expression, self._symbols))
                )
        return self._results(joint.backward_outputs, self._run(inputs, joint.backward_outputs))

    def _run(self, given: Values, roots: Sequence[int | None]) -> Values:
        wanted, track = dict.fromkeys(index for index in roots if index is not None), Track()
        with torch._C._DisableAutocast():
            steps = _ExactReplay(self._joint, self._symbols, self._draws).run(
                given, [*wanted], [track]
            )
            return {node.index: track.values[node.index] for node in steps if node.index in wanted}

    def _results(self, nodes: Sequence[int | None], values: Values) -> list[Any]:
        return [
            None
            if index is None
            else operators.as_traced(
                self._joint.nodes[index], values[index], self._symbols, layout=True
            )
            for index in nodes
        ]
