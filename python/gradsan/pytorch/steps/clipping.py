"""Whether gradients were clipped while they carried a GradScaler's scale."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradsan.core.judge import Trial
from gradsan.core.stats import Stats, dtype_code
from gradsan.core.steps import share_left_by_clipping
from gradsan.pytorch.checks.facts import Fact, Judged, StepSeen
from gradsan.pytorch.internals.taps.scaling import Clip
from gradsan.pytorch.steps.findings import Line, cause_at, label_of, likeness, users_line
from gradsan.pytorch.tensors.stats import comparable

_MESSAGE = (
    "The gradients are clipped to {limit:g} while they carry the loss scale of {scale:g}, and are "
    "then divided by it. Call scaler.unscale_(optimizer) before this line."
)


class _Clipped(NamedTuple):
    gradients: set[int]  # their ids
    size: Tensor | None
    limit: float
    line: Line | None


class Clipping:
    def __init__(self, name_of: Callable[[Tensor], str]) -> None:
        self._name_of = name_of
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
                yield StepSeen("whether sharded gradients were clipped while scaled")
            if not clipped or clip.size is None:
                continue
            share = share_left_by_clipping(float(clip.size), clip.limit, float(scale))
            trial = Trial(dtype_code(torch.float32))
            for parameter in clipped:
                place = trial.add(label_of(self._name_of(parameter)), *likeness(parameter))
                trial.offer(place, Stats(count=1, norm=share, reference_norm=1, distance=1 - share))
            message = _MESSAGE.format(limit=clip.limit, scale=float(scale))
            cause = cause_at(clip.line, "clipped-while-scaled", message)
            yield Judged(trial, step, cause, against="the gradient, clipped after unscaling")
