"""Reaches the kernels that are inside a compiled graph, by running Dynamo's graph eagerly."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.pytorch.checks.sides import results_of, run_side
from gradsan.pytorch.internals.taps import origins, training
from gradsan.pytorch.kernels.follower import Follower, shape_of
from gradsan.pytorch.kernels.kernel import Kernel
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.kernels.surroundings import running_again
from gradsan.pytorch.tensors.modes import ambient_modes, is_capturing


class GraphKernels:
    """`hearer` passes the events of such a run on to the follower."""

    def __init__(self, follower: Follower, hearer: Any) -> None:
        self._follower, self._hearer = follower, hearer
        self._names: weakref.WeakKeyDictionary[fx.GraphModule, list[str]] = (
            weakref.WeakKeyDictionary()
        )

    def _names_in(self, program: fx.GraphModule) -> list[str]:
        """An operator is met when it is traced, so it needs no name here."""
        if program not in self._names:
            kernels = map(Kernel, origins.traced_into(program))
            names = [kernel.name for kernel in kernels if not kernel.is_pytorchs]
            for name in names:
                self._follower.meet(name)
            self._names[program] = names + [""] * origins.calls_foreign_operators(program)
        return self._names[program]

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        """Hears of each call of a graph that trains."""
        follower, names = self._follower, self._names_in(program)
        if not (names and follower.reruns) or is_capturing():
            return
        case = (id(program), shape_of(args))
        if follower.is_new(names[0], case):
            follower.finish(case)
            follower.attempt(names[0], lambda: self._run(program, args))

    def _run(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        devices = (one.device for one in args if isinstance(one, Tensor))
        device = max(devices, key=lambda one: one.type != "cpu", default=torch.device("cpu"))
        modes, self._follower.has_rerun = ambient_modes(), True
        with running_again(device, draws=True), training.our_own(self._hearer):
            with modes(), origins.as_functions_again():
                side = run_side(program.forward, args, wide=False)
            trained = {
                k: one
                for k, one in enumerate(side.outputs)
                if isinstance(one, Tensor) and one.requires_grad
            }
            results_of(side, {place: noise_like(one, place) for place, one in trained.items()})
