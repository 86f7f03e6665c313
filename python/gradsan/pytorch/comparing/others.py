"""The trainable parameters that are not being sketched, and why."""

from collections.abc import Collection, Iterable

from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from gradsan.core.native import Entry
from gradsan.pytorch.comparing.weights import HeldWeight
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.internals.tensors import version_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.steps import dense

_NAMES_TOLD = 3


class Others:
    """`optimizers` are those that the script has made, and still has."""

    def __init__(self, names: Names, optimizers: Iterable[Optimizer]) -> None:
        self._names, self._optimizers = names, optimizers
        self._versions: dict[int, int] = {}
        self.left_out: dict[str, None] = {}

    def survey(self, held: Collection[HeldWeight], leaves: Collection[Tensor]) -> Entry:
        """The `left_out`, `waiting` and `untrained` of src/record/sketched.h."""
        known = {id(each) for one in held for each in (one.parameter, one.master, one.copy)}
        names = {one.name for one in held}
        waiting = [
            one
            for optimizer in self._optimizers
            for one in parameters_of(optimizer)
            if id(one) not in known and one.requires_grad and dense(one).numel()
        ]
        known.update(map(id, waiting))
        others = [one for one in leaves if isinstance(one, Parameter) and id(one) not in known]
        # An optimizer may hold a flat buffer, whose parts the model's weights are.
        is_flat = not all(self._names.get(one.parameter) or one.copy is not None for one in held)
        self._names.learn([*waiting, *others])
        untrained = []
        for one in () if is_flat else others:
            if (name := self._names.get(one)) and name not in names:
                untrained.append(name)
                if self._versions.setdefault(id(one), version_of(one)) != version_of(one):
                    self.left_out[name] = None
        return {
            "left_out": [*self.left_out][:_NAMES_TOLD],
            "waiting": [self._names.get(one) or "a parameter" for one in waiting[:_NAMES_TOLD]],
            "untrained": untrained[:_NAMES_TOLD],
        }
