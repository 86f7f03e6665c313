"""A wrong second derivative does no harm until a pass takes it. So its finding waits on the
gradients that lead to it."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from gradsan.base.shield import contained
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.internals.tensors import has_handler, is_batched
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed


@dataclasses.dataclass(eq=False)
class Finding:
    check: str
    fact: Judged
    leaves: set[int]  # the ids of those that the error reaches
    reaches_a_weight: bool
    is_entered: bool = False

    def harms(self, asked: Sequence[Any]) -> bool:
        """A pass that is asked for these gradients or, without any, for all."""
        ids = [id(one) for one in asked if isinstance(one, Tensor) and one.is_leaf]
        if len(ids) < len(asked) or not self.leaves.isdisjoint(ids):
            return True
        return self.reaches_a_weight and not asked


def _may_count(tangent: Tensor) -> bool:
    """A penalty may have a weight of 0. But `hvp` gives zeros, and differentiates for them.
    Reading a subclass would run its code, which may reach other ranks."""
    if tangent.requires_grad or has_handler(tangent) or is_batched(tangent) or is_capturing():
        return True
    with unnoticed():
        return bool(tangent.any())


class Waiting:
    def __init__(self) -> None:
        self._met: list[Finding] = []  # since the last pass

    def add(self, finding: Finding, gradients: Iterable[Tensor | None]) -> None:
        """It lives as long as their nodes do. A gradient that has wrongly become a constant has
        none, and nothing shows its use."""
        for node in {one.grad_fn for one in gradients if one is not None}:
            if node is None:
                self._met.append(finding)
            else:
                node.register_prehook(functools.partial(self._on_node, finding))

    @unseen
    def _on_node(self, finding: Finding, tangents: Sequence[Any]) -> None:
        given = [one for one in tangents if one is not None and not finding.is_entered]
        # A tangent that cannot be read counts.
        if contained(lambda: any(map(_may_count, given)), lambda _: None) is not False:
            self._met.append(finding)

    def due(self, asked: Sequence[Any]) -> list[Finding]:
        """After a pass that was asked for these gradients. Each finding comes once."""
        met, self._met = dict.fromkeys(self._met), []
        due = [one for one in met if not one.is_entered and one.harms(asked)]
        for one in due:
            one.is_entered = True
        return due
