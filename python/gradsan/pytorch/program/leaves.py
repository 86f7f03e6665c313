"""The tensors of a program that get gradients."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gradsan.pytorch.internals.autograd import tangent_dtypes
from gradsan.pytorch.internals.tensors import base_of
from gradsan.pytorch.program.state import State, named_tensors


class Leaves(dict[str, Tensor]):
    """By name. A view stands for the leaf that it views."""

    def __init__(self, state: State) -> None:
        super().__init__({n: t for n, t in state.tensors.items() if t.requires_grad and t.is_leaf})
        known = set(map(id, self.values()))
        for name, tensor in state.tensors.items():
            base = base_of(tensor)
            if base is not None and base.requires_grad and base.is_leaf and id(base) not in known:
                self[f"{name}._base"] = base
                known.add(id(base))
        self._roots = state.roots
        self._names = {id(tensor): name for name, tensor in (state.tensors | self).items()}
        self.outside: dict[str, Tensor | None] = {}  # the gradients that the user had
        self.narrowest = torch.float64  # of the dtypes that the gradients pass through

    def name_of(self, tensor: Tensor) -> str | None:
        """The name of a leaf, or of another tensor that needs no gradient."""
        return self._names.get(id(tensor)) if tensor.is_leaf else None

    def forget_gradients(self) -> None:
        for leaf in self.values():
            leaf.grad = None

    def discover(self, outputs: Mapping[str, Tensor]) -> None:
        """Adds the leaves that only the autograd graph knows, and notes the narrowest dtype."""
        seen = {tensor.grad_fn for tensor in outputs.values() if tensor.grad_fn is not None}
        stack = list(seen)
        while stack:
            node = stack.pop()
            floats = (dtype for dtype in tangent_dtypes(node) if dtype.is_floating_point)
            self.narrowest = max([self.narrowest, *floats], key=lambda one: torch.finfo(one).eps)
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in self._names:
                self._adopt(leaf)
            following = {parent for parent, _ in node.next_functions if parent is not None} - seen
            seen |= following
            stack.extend(following)

    def _adopt(self, leaf: Tensor) -> None:
        """A parameter that the step itself makes takes the place of the last run's."""
        held = (name for name, tensor in named_tensors(self._roots).items() if tensor is leaf)
        name = next(held, f"parameter {len(self)}")
        self._names.pop(id(self.get(name)), None)
        self._names[id(leaf)] = name
        self[name], self.outside[name], leaf.grad = leaf, leaf.grad, None
