"""Holds a call of a graph for the `trace` check, which must wait for a real backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.recording import Recording
from gradsan.pytorch.stance import ambient_modes
from gradsan.pytorch.stats import comparable
from gradsan.pytorch.tensors import aside, duplicate


class HeldCall:
    """Both sides of the check get the same arguments, so it does no harm if their values change.

    With `copy`, intermediates outlast later steps too, whose CUDA graphs revoke their memory.
    """

    def __init__(self, graph: Recording, args: Sequence[Any], *, copy: bool) -> None:
        self.modes = ambient_modes()
        self._graph, self._step = graph, graph.calls
        self._labels = graph.labels(args)
        cut: dict[int, Tensor] = {}
        with aside(), torch.enable_grad():
            for arg in args:
                if comparable(arg) and not arg.is_leaf and id(arg) not in cut:
                    # Its history would keep the activations before it alive.
                    leaf = duplicate(arg) if copy else arg.detach()
                    cut[id(arg)] = leaf.requires_grad_().view_as(arg)
        self.args = [cut.get(id(arg), arg) for arg in args]
        self._trained = {id(a): a.requires_grad for a in self.args if comparable(a)}

    @property
    def is_intact(self) -> bool:
        """FSDP frees a gathered parameter's memory between the passes, and after them."""
        tensors = (arg for arg in self.args if comparable(arg) and arg.numel())
        return all(tensor.untyped_storage().nbytes() for tensor in tensors)

    def check_trace(self) -> None:
        # A GAN freezes and thaws its weights in turn.
        toggled = {
            id(arg): arg.detach().requires_grad_(not arg.requires_grad)
            for arg in self.args
            if id(arg) in self._trained and arg.requires_grad != self._trained[id(arg)]
        }
        args = [toggled.get(id(arg), arg) for arg in self.args]
        with self.modes():
            self._graph.check_trace(args, self._labels, self._step)
