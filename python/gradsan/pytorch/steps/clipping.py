"""Whether gradients were clipped while they carried a GradScaler's scale."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradsan.core.steps import clipping_violation
from gradsan.pytorch.checks.facts import Fact, Undecided
from gradsan.pytorch.graph.sites import Line, site_of_line, users_line
from gradsan.pytorch.internals.hooks.scaling import Clip
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.tensors.stats import comparable


class _Clipped(NamedTuple):
    gradients: set[int]  # their ids
    size: Tensor | None
    limit: float
    line: Line | None


class Clipping:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._clips: list[_Clipped] = []

    def forget(self) -> None:
        self._clips = []

    def hear(self, clip: Clip) -> None:
        size = clip.norm
        if size is None and clip.gradients and all(map(comparable, clip.gradients)):
            sizes = [
                torch.linalg.vector_norm(one, torch.inf).cpu()
                for one in clip.gradients
                if one.numel()
            ]
            size = torch.stack(sizes).max()
        size = size if comparable(size) else None
        self._clips.append(_Clipped(set(map(id, clip.gradients)), size, clip.limit, users_line()))

    def judge(self, parameters: Sequence[Tensor], scale: Tensor, step: int) -> Iterator[Fact]:
        """The gradients of these parameters are about to be unscaled."""
        for clip in self._clips:
            clipped = [one for one in parameters if id(one.grad) in clip.gradients]
            if clipped and clip.size is None:
                yield Undecided("whether sharded gradients were clipped while scaled")
            elif clipped and clip.size is not None:
                figures = float(clip.size), float(clip.limit), float(scale)
                tensors = self._names.describe(clipped)
                yield clipping_violation(*figures, step, site_of_line(clip.line), tensors)
