"""What a launch learns from the graphs that Dynamo captures, whichever backend gets them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.core.native import Entry
from gradsan.pytorch.checks.casts import is_cast
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.internals.dynamo import traced_values
from gradsan.pytorch.internals.graphs import source_name
from gradsan.pytorch.tensors.machine import uses_tf32


class Graphs:
    def __init__(self) -> None:
        self.count = 0
        self.dtypes: set[torch.dtype] = set()
        self._computing: set[torch.dtype] = set()  # less those that values only pass through
        self._leaves: dict[int, tuple[str, Entry | None]] = {}  # by their ids

    def hear(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self.count += 1
        for node, value in traced_values(module):
            if isinstance(value, Tensor) and value.is_floating_point():
                self.dtypes.add(value.dtype)
                if not all(map(is_cast, (node, *node.users))):
                    self._computing.add(value.dtype)
        on_gpu = any(isinstance(one, Tensor) and one.is_cuda for _, one in traced_values(module))
        if on_gpu and _uses_tf32(module):
            for dtypes in (self.dtypes, self._computing):
                dtypes.add(torch.float16)  # which has as many digits
        for node, value in zip(module.graph.find_nodes(op="placeholder"), examples, strict=False):
            if isinstance(value, Tensor) and value.is_leaf and value.requires_grad:
                site = next(filter(None, map(site_of, node.users)), None)
                self._leaves.setdefault(id(value), (source_name(node), site and site._asdict()))

    def describe(self, leaf: Tensor) -> tuple[str | None, Entry | None]:
        """Its variable, and the first line that reads it."""
        return self._leaves.get(id(leaf), (None, None))

    def precision(self) -> Entry:
        """The coarsest dtype so far, and the rounding of the coarsest that is computed in."""
        coarsest, epsilon = _coarsest(self.dtypes), torch.finfo(_coarsest(self._computing)).eps
        return {
            "precision": str(coarsest).removeprefix("torch."),
            "epsilon": epsilon,
            "rounds_on_purpose": epsilon < torch.finfo(coarsest).eps,
        }


def _coarsest(dtypes: set[torch.dtype]) -> torch.dtype:
    """Float8 counts as bfloat16."""
    dtypes = {torch.bfloat16 if one.itemsize == 1 else one for one in dtypes}
    return max(dtypes, key=lambda one: torch.finfo(one).eps, default=torch.float32)


def _uses_tf32(module: fx.GraphModule) -> bool:
    convolves = any("conv" in getattr(n.target, "__name__", "") for n in module.graph.nodes)
    return uses_tf32(torch.device("cuda"), convolves=convolves)
