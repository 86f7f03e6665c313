"""Keeps the user's code, when it is run again, from other ranks and from the job's own state."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.checks.sides import saving
from gradsan.pytorch.internals.hooks.silence import silenced
from gradsan.pytorch.program.state import State, named_tensors
from gradsan.pytorch.tensors.generators import Generators
from gradsan.pytorch.tensors.modes import unnoticed
from gradsan.pytorch.tensors.room import borrowing
from gradsan.pytorch.tensors.stats import comparable


@contextlib.contextmanager
def put_back(objects: list[Any]) -> Iterator[None]:
    """A kernel may be handed a module, a generator or a dict, and write to what that holds."""
    tensors = list(named_tensors([("", objects)]).values())
    gradients = [(one, one.grad) for one in tensors if one.is_leaf]
    tensors += [held for one in tensors for held in vars(one).values() if isinstance(held, Tensor)]
    tensors += [gradient for _, gradient in gradients if gradient is not None]
    if any(
        comparable(one) and one.numel() > 0 == one.untyped_storage().nbytes() for one in tensors
    ):
        raise ObstacleError("it is handed a module whose weights are sharded")
    state = State([("", [objects, tensors])])
    try:
        yield
    finally:
        state.restore()
        for tensor, gradient in gradients:
            tensor.grad = gradient


@contextlib.contextmanager
def running_again(device: torch.device, *, draws: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(unnoticed())
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(saving(parks=False))
        stack.enter_context(borrowing(device))
        if draws:
            stack.callback(Generators(device).restore)
        stack.enter_context(silenced())
        yield
