"""Finds the copies of weights that mixed precision updates in their place."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.steps import dense


def _is_copy(weight: Tensor, master: object) -> bool:
    if not isinstance(master, Tensor) or master is weight or master.shape != weight.shape:
        return False
    local = dense(weight)
    return master.is_floating_point() and torch.equal(dense(master).to(local), local)


def models_copies(
    held: Sequence[Tensor], leaves: Sequence[Tensor], names: Names
) -> dict[int, Tensor]:
    """The model's own weight for each tensor that an optimizer holds in its place, by that one's
    id. Weights that are equal are taken in their order."""
    masters = [one for one in held if not names.get(one)]
    if not masters:
        return {}
    names.learn(leaves)
    models = {names.model_of(one): None for one in leaves}
    taken = set(map(id, held))
    copies: dict[int, Tensor] = {}
    weights = [one for model in models if model for one in model.parameters() if one.requires_grad]
    for master in masters:
        for weight in weights:
            if id(weight) not in taken and _is_copy(weight, master):
                copies[id(master)] = weight
                taken.add(id(weight))
                break
    return copies


def optimizers_own(optimizer: Optimizer, weights: Sequence[Tensor]) -> list[Tensor | None]:
    """After a step: each weight's master in the optimizer's state, or in an optimizer inside it."""
    parts = [one for one in vars(optimizer).values() if isinstance(one, Optimizer)]
    inner = {id(one): one for part in parts for one in parameters_of(part)}
    masters = []
    for weight in weights:
        kept = [*optimizer.state.get(weight, {}).values(), *inner.values()]
        wider = (one for one in kept if getattr(one, "itemsize", 0) >= weight.itemsize)
        masters.append(master := next((one for one in wider if _is_copy(weight, one)), None))
        inner.pop(id(master), None)
    return masters
