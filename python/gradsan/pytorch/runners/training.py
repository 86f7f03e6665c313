"""Trains one seed of a case again and again from the same weights, and measures held-out loss."""

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import UsageError
from gradsan.pytorch.internals.modules import LAYERS_WITH_AN_EVAL_MODE
from gradsan.pytorch.program.case import Case
from gradsan.pytorch.program.generators import preserved_generators, seed_everything
from gradsan.pytorch.program.state import State, named_tensors, reachable
from gradsan.pytorch.runners.batches import Batch, Batches
from gradsan.pytorch.runners.unrounded import without_rounding
from gradsan.pytorch.tensors.copies import LOW_PRECISION, duplicate, overwrite
from gradsan.pytorch.tensors.moving import move_by_a_rounding

_LEARNING_RATE = 1e-3


class _Adam:
    """The default optimizer. Half-precision weights get float32 masters, or updates vanish."""

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = weights
        self._masters = [
            duplicate(w, torch.float32) if w.dtype in LOW_PRECISION else w for w in weights
        ]
        self._adam = torch.optim.Adam(self._masters, lr=_LEARNING_RATE)

    @torch.no_grad()
    def step(self) -> None:
        for weight, master in zip(self._weights, self._masters, strict=True):
            master.grad = None if weight.grad is None else weight.grad.to_dense().to(master.dtype)
        self._adam.step()
        for weight, master in zip(self._weights, self._masters, strict=True):
            if master is not weight:
                weight.copy_(master)


class Training:
    """One seed's initial weights and batches. Errors of the user's code pass through it."""

    def __init__(self, case: Case, device: str, seed: int, steps: int) -> None:
        self.program = program = case.program(device, seed)
        self.steps = steps
        self.has_own_loss = True
        self._make_optimizer = getattr(case.module, "optimizer", _Adam)
        self._targets: dict[Any, Tensor] = {}
        # A step reveals the narrowest dtype, and parameters that only the autograd graph knows.
        next(program.steps(program.compiler.eager, 1))
        program.state.restore()
        seed_everything(seed)
        source = case.module.batches(device) if hasattr(case.module, "batches") else None
        self.batches = Batches(program, source, steps)
        self._weights = self.batches.weights()
        if not self._weights:
            raise UsageError(f"{case.path} has nothing to train: no tensor requires a gradient.")
        self._initial = [duplicate(weight) for weight in self._weights]

    def rehearse(self) -> None:
        """One eager step, so that a mistake in the case is known before the long work."""
        next(self.run(self.program.compiler.eager, [1]))
        self.restore()

    def restore(self) -> None:
        self.program.state.restore()
        for weight, initial in zip(self._weights, self._initial, strict=True):
            overwrite(weight.data, initial)

    def perturb(self, seed: int) -> None:
        """Moves each weight by up to one rounding, in its own dtype or in the step's narrowest."""
        generator = torch.Generator().manual_seed(seed)
        for weight in (weight.data for weight in self._weights):
            move_by_a_rounding(weight, torch.finfo(self.program.leaves.narrowest).eps, generator)

    def run(
        self, function: Callable[..., Any], checkpoints: Collection[int], *, rounds: bool = True
    ) -> Iterator[tuple[int, float]]:
        """Trains the weights as they are. Yields each checkpoint's step and held-out loss.

        Unless it `rounds`, the gradients are computed in float64.
        """
        optimizer = self._make_optimizer(list(self._weights))
        if not callable(getattr(optimizer, "step", None)):
            raise UsageError(
                f"optimizer(parameters) must return an optimizer, not a {type(optimizer).__name__}."
            )
        batches = self.batches.training()
        for step in range(self.steps + 1):
            if step in checkpoints:
                yield step, self.held_out_loss()
            if step < self.steps:
                self._step(function, batches, optimizer, rounds=rounds)

    def _step(
        self,
        function: Callable[..., Any],
        batches: Iterator[Batch],
        optimizer: Any,
        *,
        rounds: bool,
    ) -> None:
        # Drawn inside the step, so that it is float64 where the step is.
        batch = functools.cache(lambda: next(batches))

        def differentiate() -> Tensor:
            self.program.leaves.forget_gradients()
            torch.clear_autocast_cache()
            with self._rounding(rounds):
                loss = self._loss(function(*batch()))
                # A faulty compile can cut the loss off from every weight.
                if loss.requires_grad:
                    loss.backward()
            return loss

        if isinstance(optimizer, torch.optim.LBFGS):
            optimizer.step(differentiate)
        else:
            differentiate()
            optimizer.step()

    def _rounding(self, rounds: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if rounds else without_rounding(self.program.state)

    def held_out_loss(self, *, rounds: bool = True) -> float:
        """Eager, without dropout, with running statistics, and leaving no trace in the program."""
        state = State(self.program.state.roots)
        # The user's own modules stay in training mode, where they are sure to return the loss.
        for _, item in reachable(self.program.state.roots):
            if isinstance(item, LAYERS_WITH_AN_EVAL_MODE):
                item.training = False
        torch.clear_autocast_cache()
        try:
            with preserved_generators(), self._rounding(rounds):
                seed_everything(self.program.seed)
                batches = self.batches.held_out()
                losses = [
                    self._loss(self.program.compiler.eager(*batch)).item() for batch in batches
                ]
        finally:
            state.restore()
        return sum(losses) / len(losses)

    def _loss(self, result: Any) -> Tensor:
        """The scalar output; of several, the one called a loss, or else the first. If there is
        none, the outputs' distance from fixed random targets."""
        outputs = named_tensors([("output", result)])
        outputs = {name: t for name, t in outputs.items() if t.requires_grad}
        scalars = [name for name, t in outputs.items() if t.numel() == 1 and not t.is_complex()]
        if scalars:
            return outputs[min(scalars, key=lambda name: "loss" not in name.lower())]
        self.has_own_loss &= not outputs
        distances = (self._distance(name, output) for name, output in outputs.items())
        return sum(distances, torch.tensor(0.0 if outputs else math.nan))

    def _distance(self, name: str, output: Tensor) -> Tensor:
        key = (name, output.shape)
        if key not in self._targets:
            generator = torch.Generator().manual_seed(self.program.seed + len(self._targets))
            self._targets[key] = torch.randn(output.shape, generator=generator).to(output.device)
        return (output - self._targets[key]).abs().square().mean()
