"""Each gradient of a graph as a sum of terms, whose projections add up to its own.

So a replay need never hold the sum. The first term of a tied embedding's gradient would otherwise
stay for the whole pass, and a product could not be projected piece by piece.
"""

import collections
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gradsan.core.graph import Flag, Kind
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node

aten = torch.ops.aten
# Anything narrower may overflow, which the replay must do too.
WIDE_RANGE = (torch.bfloat16, torch.float32, torch.float64)


class Term(NamedTuple):
    place: int  # of its gradient among the graph's
    order: Sequence[int] | None  # the permutation that gives it the gradient's axes


_known = weakref.WeakKeyDictionary[Joint, dict[int, list[Term]]]()


def _parts(joint: Joint, node: Node, term: Term) -> list[tuple[int, Term]]:
    """What the node is the sum of, or nothing."""
    sources = [joint.nodes[index] for index in node.inputs]
    if node.target is aten.permute.default:
        order = [axis % len(node.shape) for axis in node.args[1]]
        order = [order[axis] for axis in term.order or range(len(order))]
        return [(node.inputs[0], Term(term.place, order))]
    is_sum = node.target is aten.add.Tensor and len(sources) == 2 and not node.kwargs
    is_cast = node.kind == Kind.CAST and len(sources) == 1 and sources[0].device == node.device
    floats = [one for one in sources if one.dtype is not None and one.dtype.is_floating_point]
    alike = [one for one in floats if one.shape == node.shape]
    if (is_sum or is_cast) and node.dtype in WIDE_RANGE and len(alike) == len(sources):
        return [(index, term) for index in node.inputs]
    return []


def terms_of(joint: Joint) -> dict[int, list[Term]]:
    """By their nodes, in the order in which a replay should make them."""
    if joint not in _known:
        _known[joint] = _find_terms(joint)
    return _known[joint]


def _find_terms(joint: Joint) -> dict[int, list[Term]]:
    backward = [node for node in joint.nodes if node.flags & Flag.IN_BACKWARD]
    readers = collections.Counter([index for node in backward for index in node.inputs])
    terms = collections.defaultdict(list)
    waiting = [(index, Term(place, None)) for place, (_, index, _) in enumerate(joint.gradients)]
    roots = {index for index, _ in waiting}
    while waiting:
        index, term = waiting.pop()
        node = joint.nodes[index]
        is_own = not node.flags & Flag.IN_FORWARD and readers[index] == (index not in roots)
        if is_own and (parts := _parts(joint, node, term)):
            waiting += parts
        else:
            terms[index].append(term)
    return {index: terms[index] for index in sorted(terms, key=joint.turns.__getitem__)}
