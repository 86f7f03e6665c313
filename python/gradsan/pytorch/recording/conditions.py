"""Puts in force what a launch's plan asks for, once Dynamo has been imported."""

import contextlib
import functools
import gc
from collections.abc import Callable

import torch
from torch import Tensor

from gradsan.core.native import Entry
from gradsan.pytorch.graph.sites import dropping_hooks
from gradsan.pytorch.internals import caches
from gradsan.pytorch.internals.dynamo import forced_eager, on_asking_if_compiling
from gradsan.pytorch.internals.hooks import compiles
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.copies import is_inexact, is_plain
from gradsan.pytorch.tensors.modes import unnoticed
from gradsan.pytorch.tensors.moving import move_by_a_rounding


class Conditions:
    """`facts` grows by what is learnt on the way. `optimizers` says how many have been made."""

    def __init__(self, plan: Entry, optimizers: Callable[[], int]) -> None:
        self._plan, self._optimizers = plan, optimizers
        self.facts: Entry = {}
        self._forever = contextlib.ExitStack()
        self._moved: set[int] = set()
        self._moved_with: int | None = None  # how many optimizers
        self._is_eager = False
        if plan["eager"]:
            self.turn_eager()
            on_asking_if_compiling(self._answer)
        compiles.on_entries(self._enter)
        compiles.around_frames(functools.cache(self._open_caches))
        if plan["drops_hooks"]:
            self.facts["hooks"] = self._forever.enter_context(dropping_hooks())

    def turn_eager(self) -> None:
        if not self._is_eager:
            self._is_eager = True
            self._forever.enter_context(forced_eager(self._enter))

    def _answer(self) -> bool:
        self.facts["asks_if_compiling"] = True
        return bool(self._plan["pretends"])

    def _open_caches(self) -> contextlib.AbstractContextManager[None]:
        """Only now has the script chosen their folder."""
        if not self._is_eager:
            self.facts["has_caches"] = not caches.caches_are_empty()
            overlay, cached = self._plan["overlay"], not self._plan["uncached"]
            if not self._plan["watched"]:
                self._forever.enter_context(
                    caches.overlaid(overlay, cached) if overlay else caches.caches_off()
                )
        return contextlib.nullcontext()

    def _enter(self) -> None:
        """Before the first training call, and again once there is one more optimizer."""
        wanted = self._plan["moves"] or self._plan["redraws"]
        if wanted and self._moved_with != self._optimizers() and torch.is_grad_enabled():
            self._moved_with = self._optimizers()
            with unnoticed():
                self._move()

    def _move(self) -> None:
        for place in self._plan["redraws"]:
            torch.rand((), device=("cpu", "cuda")[place])
        for item in gc.get_objects() if self._plan["moves"] else ():
            if issubclass(type(item), Tensor) and id(item) not in self._moved and _is_weight(item):
                self._moved.add(id(item))
                weight = dense(item).data
                # Each weight gets the same noise on each rank, in whichever order it is found.
                for seed in self._plan["moves"]:
                    where = weight.device if weight.is_cuda else "cpu"
                    generator = torch.Generator(where).manual_seed(seed + weight.numel())
                    move_by_a_rounding(weight, self._plan["epsilon"], generator)


def _is_weight(tensor: Tensor) -> bool:
    trained = isinstance(tensor, torch.nn.Parameter) or (tensor.is_leaf and tensor.requires_grad)
    if not trained or torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
        return False
    local = dense(tensor)
    is_held = is_plain(local) and not local.is_meta and 0 not in local.stride()
    return is_held and is_inexact(local.dtype) and local.itemsize > 1
