"""A wrong second derivative does no harm until a pass takes it. So its finding waits on the
gradients that lead to it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.operators.second_order.uses import Uses, nodes_of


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


class Waiting:
    def __init__(self) -> None:
        self.uses = Uses[Finding]()

    def add(self, finding: Finding, nodes: set[Any]) -> None:
        """Those of the gradients. One that has wrongly become a constant has None, and nothing
        shows its use."""
        self.uses.watch(finding, nodes)
        if None in nodes:
            self.uses.meet(finding)

    def due(self, started: training.Pass, results: Sequence[Any] | None) -> list[Finding]:
        """After that pass. Each finding comes once."""
        met = [one for one in self.uses.take() if not one.is_entered]
        for one in met:
            one.is_entered = one.harms(started.inputs)
            if started.creates_graph and not one.is_entered:
                # Its results are right, but have the same constants in them.
                self.uses.watch(one, nodes_of(results or ()))
        return [one for one in met if one.is_entered]
