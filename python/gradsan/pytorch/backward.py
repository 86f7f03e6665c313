"""The `backward` check: compiled gradients against a wide replay from the anchors."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan._graph import Flag, Kind, Role
from gradsan._judge import Floor, Label, Trial
from gradsan.pytorch.joint import Joint, Symbols, resolve
from gradsan.pytorch.operators import undo_reshape
from gradsan.pytorch.replay import Evidence, Later, Replay, Track, precision_of, screening_dtype
from gradsan.pytorch.stats import comparable
from gradsan.pytorch.tensors import contents

# Scales at which the floor is sampled again. One sample can be small by luck.
DITHERS = (0.13, 0.29, 0.41)


def _recover(joint: Joint, inputs: Mapping[int, Any], symbols: Symbols, index: int) -> Any:
    """A value that was saved, or of which a reshape was."""
    if index in inputs:
        return contents(inputs[index])
    reshape = joint.analysis.recovered_from[index]
    value = _recover(joint, inputs, symbols, reshape)
    return undo_reshape(joint.nodes[reshape], joint.nodes[index], value, symbols)


class BackwardCall:
    """What one call of a backward graph received, as the values that a replay starts from."""

    def __init__(self, joint: Joint, inputs: Mapping[int, Any], symbols: Symbols) -> None:
        self.joint = joint
        self.inputs = inputs
        self.symbols = symbols
        roles = joint.analysis.roles
        self.given = {i: value for i, value in inputs.items() if not roles[i] & Role.DERIVED}
        for node in joint.nodes:
            if node.index in inputs or node.flags & Flag.IN_BACKWARD:
                continue
            if roles[node.index] & Role.RECOVERED:
                # Not a method: a reference cycle would keep the snapshots until Python collects it.
                recover = functools.partial(_recover, joint, inputs, symbols, node.index)
                self.given[node.index] = Later(recover)
            elif node.kind == Kind.SYMBOL:
                self.given[node.index] = Later(functools.partial(resolve, node.expression, symbols))

    def replay(
        self, wide: torch.dtype, results: Sequence[int], tracks: Sequence[Track]
    ) -> tuple[Replay, Iterator[int]]:
        """A replay, and the nodes among `results` as it reaches them."""
        replay, wanted = Replay(self.joint, self.symbols, wide, backward=True), set(results)
        steps = replay.run(self.given, sorted(wanted), tracks)
        return replay, (node.index for node in steps if node.index in wanted)


def _consistent_roundings(joint: Joint) -> list[set[int]]:
    """Ways in which both passes may round the forward values that backward uses, besides none."""
    forward = joint.flagged(Flag.IN_FORWARD)
    stored = [forward & joint.flagged(flag) for flag in (Flag.STORED_FORWARD, Flag.STORED_BACKWARD)]
    casts = {index for index in forward if joint.nodes[index].kind == Kind.CAST}
    ways = [forward, *stored, casts, *(casts | nodes for nodes in stored)]
    return [way for place, way in enumerate(ways) if way and way not in ways[:place]]


def _rounds_of_evidence(call: BackwardCall) -> Iterator[tuple[torch.dtype, list[Track]]]:
    """The first round settles a healthy graph. Each later one can only excuse an error.

    A round's tracks are the reference and, if there is one, the sample of the floor.
    """
    joint = call.joint
    noisy = joint.analysis.having(Role.IN_FLOOR)
    if screening_dtype(joint) != torch.float64:
        yield screening_dtype(joint), [Track(), Track(noisy)]
    yield torch.float64, [Track(), Track(noisy)]
    if saved := {index: call.inputs[index] for index in joint.analysis.having(Role.DERIVED)}:
        # A statistic that moves by a rounding flips a recomputed ReLU at its kink. That is noise.
        yield torch.float64, [Track(masks_from=Track(overrides=saved))]
    for rounded in _consistent_roundings(joint):
        yield torch.float64, [Track(rounded - noisy)]
    for dither in DITHERS:
        yield torch.float64, [Track(), Track(noisy, dither)]


def check_backward(
    call: BackwardCall, results: Sequence[tuple[int, Label, Tensor]]
) -> tuple[Trial, list[str]]:
    """Judges each `(node, label, gradient)`. Also returns the operators that hid some of them."""
    joint = call.joint
    trial = Trial(precision_of(joint, results[0][2].device.type), floor=Floor.SIMULATED)
    by_node: dict[int, list[tuple[int, Tensor]]] = {}
    for node, label, gradient in results:
        index = trial.add(label, gradient.dtype, gradient.shape)
        if comparable(gradient):
            by_node.setdefault(node, []).append((index, gradient))
    obstacles: dict[str, None] = {}
    for wide, tracks in _rounds_of_evidence(call):
        leaders = [track.masks_from for track in tracks if track.masks_from]
        replay, reached = call.replay(wide, list(by_node), [*leaders, *tracks])
        evidence = Evidence(trial)
        for node in reached:
            for index, gradient in by_node[node]:
                evidence.add(index, gradient, *(track.values[node] for track in tracks))
        evidence.flush()
        obstacles |= replay.obstacles
        if not trial.judge().is_wrong:
            break
    return trial, list(obstacles)
