"""Keeps tensors as projections, made on the device that holds them. See src/stats/projection.h."""

import ctypes
import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.core import stats
from gradsan.core.plan import Box
from gradsan.core.stats import Projected, Projection, Stats
from gradsan.pytorch.tensors.layouts import packed_strides
from gradsan.pytorch.tensors.stats import comparable, launch, put_view, readable


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # of the positions


class _Piece(NamedTuple):
    tensor: Tensor
    first: int
    steps: Sequence[int]
    total: Projection


@dataclass
class Basis:
    """What projections must share to be compared. A tensor's positions follow the memory of its
    first piece, which is then read straight through, as are others that lie alike."""

    salt: int
    layouts: dict[Hashable, _Layout] = field(default_factory=dict)


def can_project(value: object) -> bool:
    return comparable(value) and isinstance(value, Tensor) and value.dim() < stats.MAX_RANK


class Projections:
    """Of tensors that come whole or in pieces. Up to so many bytes wait for one launch."""

    def __init__(self, basis: Basis, most_waiting: float = math.inf) -> None:
        self._basis, self._most_waiting = basis, most_waiting
        self._waiting: dict[torch.device, list[_Piece]] = {}
        self._bytes = 0
        self._totals: dict[Hashable, Projection] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._totals

    def add(self, key: Hashable, shape: Sequence[int], box: Box | None, piece: Tensor) -> None:
        """`piece` is the part in `box`. A tensor whose key has another shape is left out."""
        if piece.is_complex():
            shape, piece = (*shape, 2), torch.view_as_real(piece.resolve_conj())
        layouts = self._basis.layouts
        if key not in layouts:
            layouts[key] = _Layout(tuple(shape), packed_strides(shape, piece.stride()))
        if layouts[key].shape != tuple(shape):
            return
        steps = layouts[key].steps
        first = sum([axis.start * step for axis, step in zip(box or (), steps, strict=False)])
        total = self._totals.setdefault(key, Projection())
        self._waiting.setdefault(piece.device, []).append(_Piece(piece, first, steps, total))
        self._bytes += piece.nbytes
        if self._bytes > self._most_waiting:
            self.flush()

    def flush(self) -> None:
        """From here on, the pieces so far may be freed or overwritten."""
        waiting, self._waiting, self._bytes = self._waiting, {}, 0
        for device, pieces in waiting.items():
            launch(device, functools.partial(self._project, pieces))

    def _project(self, pieces: Sequence[_Piece], device: torch.device, *cuda: Any) -> None:
        held, listed = [readable(one.tensor, device) for one in pieces], (Projected * len(pieces))()
        for tensor, piece, item in zip(held, pieces, listed, strict=True):
            put_view(item, 0, tensor)
            item.first, item.sum = piece.first, ctypes.addressof(piece.total)
            item.steps[: len(piece.steps)] = piece.steps
        project = stats.project_on_cuda if cuda else stats.project_on_host
        project(listed, len(pieces), self._basis.salt, *cuda)

    def against(self, reference: "Projections", key: Hashable) -> Stats:
        """Estimates the statistics of a tensor that both have, once they are flushed."""
        found, count = Stats(), math.prod(self._basis.layouts[key].shape)
        stats.projection_stats(self._totals[key], reference._totals[key], count, found)
        return found
