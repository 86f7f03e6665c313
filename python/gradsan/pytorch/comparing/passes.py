"""What one side's backward passes tell: losses, random draws, precision and the weights' order."""

import functools
import gc
import hashlib
import json
import math
import os
import random
import sys
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from gradsan.core.native import Entry
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.program.generators import generator_states
from gradsan.pytorch.program.steps import local_part
from gradsan.pytorch.tensors.machine import uses_tf32
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

_MOST_WALKS = 64  # before each call of an optimizer


@functools.cache
def _shuffles() -> bool:
    """An instance refers to its class, which is far quicker to look for than to ask each object."""
    kinds: tuple[type, ...] = (
        RandomSampler,
        DistributedSampler,
        WeightedRandomSampler,
        SubsetRandomSampler,
    )
    for kind in kinds:
        kinds += tuple(type.__subclasses__(kind))
    samplers = (one for one in gc.get_referrers(*kinds) if type(one) in kinds)
    return any(getattr(one, "shuffle", True) for one in samplers)


class Passes:
    def __init__(self) -> None:
        self.count = self._walks = 0
        self.leaves: dict[int, Tensor] = {}  # by their ids, in order from the loss
        self.dtypes: set[torch.dtype] = set()
        self.has_tf32 = self._has_batch_norm = False
        self._losses: list[float] = []
        self._draws: list[str] = []
        self._unscaled: tuple[int, Tensor] | None = None  # a scaled loss's id, and the loss
        self._is_scaled = False

    def scaled(self, loss: Any, scaled: Any) -> None:
        self._is_scaled |= scaled is not loss
        self._unscaled = (id(scaled), loss.detach()) if isinstance(loss, Tensor) else None

    def backward(self, started: training.Pass) -> None:
        if is_capturing():
            return
        if self._walks < _MOST_WALKS:
            self._walks += 1
            self._walk(started.nodes)
        if started.is_inner:
            return
        self.count += 1
        self._note_draws()
        (root, *others), unscaled = started.roots, self._unscaled
        loss = unscaled[1] if unscaled and unscaled[0] == id(root) else root
        if started.accumulates:
            is_number = not others and isinstance(loss, Tensor) and loss.numel() == 1
            with unnoticed():
                self._losses.append(float(local_part(loss).real) if is_number else math.nan)

    def _walk(self, nodes: list[Any]) -> None:
        leaves = training.leaves_from_the_loss(nodes)
        self.leaves |= {id(one): one for one in leaves}
        self.dtypes |= {one for one in training.dtypes_of(nodes) if one.is_floating_point}
        self._has_batch_norm |= any("BatchNorm" in node.name() for node in nodes)
        convolves = any("Convolution" in node.name() for node in nodes)
        devices = {one.device for one in leaves}
        self.has_tf32 |= any(uses_tf32(one, convolves=convolves) for one in devices)

    def _note_draws(self) -> None:
        states = [*generator_states(), repr(random.getstate()).encode()]
        if numpy := sys.modules.get("numpy"):
            state = numpy.random.get_state(legacy=False)
            states.append(json.dumps(state, default=numpy.ndarray.tolist).encode())
        word = hashlib.sha256(b"".join(states)).hexdigest()[:16]
        self._draws += [word] * (self._draws[-1:] != [word])

    def take(self) -> Entry:
        """What has happened since the last call."""
        self._note_draws()
        news: Entry = {"passes": len(self._losses), "loss": sum(self._losses)}
        news |= {"draws": " ".join(self._draws), "is_scaled": self._is_scaled}
        self._losses, self._draws, self._walks = [], [], 0
        return news | {"shuffles": _shuffles(), "has_batch_norm": self._has_batch_norm}

    def precision(self, more: set[torch.dtype]) -> str:
        """The coarsest dtype so far. Float8 counts as bfloat16, and TF32 as float16."""
        dtypes = {torch.bfloat16 if one.itemsize == 1 else one for one in self.dtypes | more}
        if self.has_tf32 and os.getenv("NVIDIA_TF32_OVERRIDE") != "0":
            dtypes.add(torch.float16)
        coarsest = max(dtypes, key=lambda one: torch.finfo(one).eps, default=torch.float32)
        return str(coarsest).removeprefix("torch.")
