"""Tells src/steps/reach.h which parameters get a gradient, and which an optimizer holds."""

import functools
import gc
from collections.abc import Iterable, Sequence
from ctypes import c_int64
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from gradsan.core.native import array
from gradsan.core.steps import Leaf, Mark, ParameterTable
from gradsan.pytorch.graph.sites import Line, site_of_line, users_line
from gradsan.pytorch.internals.hooks.functions import version_of
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.internals.modules import CHILDREN, PARAMETERS, table_of
from gradsan.pytorch.program.names import Names, likeness
from gradsan.pytorch.steps.values import glimpse


def _ids(items: Iterable[object]) -> tuple[Any, int]:
    ids = array(c_int64, [id(one) for one in items])
    return ids, len(ids)


class Reach(ParameterTable):
    def __init__(self, names: Names) -> None:
        super().__init__()
        self._names = names
        self._unfed: list[tuple[Tensor, Tensor | None]] = []  # during a step, with their values
        self.optimizers = WeakIdKeyDictionary()  # as keys, those that have been found

    def give(self, mark: Mark, items: Iterable[object]) -> None:
        self.mark(mark, *_ids(items))

    def has(self, mark: Mark, *items: object) -> bool:
        """Whether any of them has it."""
        return bool(self.any(mark, *_ids(items)))

    def _model_has(self, mark: Mark, model: Module | None) -> bool:
        return model is not None and self.has(mark, *model.parameters())

    def after_pass(self, leaves: Sequence[Tensor]) -> None:
        states = [
            Leaf(id(one), version_of(one), isinstance(one, Parameter), one.grad is not None)
            for one in leaves
        ]
        if self.on_leaves(array(Leaf, states), len(states)):
            for optimizer in [one for one in gc.get_objects() if issubclass(type(one), Optimizer)]:
                self.optimizers[optimizer] = True
                self.give(Mark.HELD, parameters_of(optimizer))
            orphans = [one for one in leaves if self.has(Mark.NEW_ORPHAN, one)]
            self._names.learn(orphans)
            is_trained = functools.cache(functools.partial(self._model_has, Mark.HELD))
            for one in orphans:
                if name := self._names.get(one):
                    model = self._names.model_of(one)
                    self.add_orphan(id(one), {name: likeness(one)}, is_trained(model))

    def on_call(self, module: Module) -> None:
        """A module with children may have a parameter that it uses only at times."""
        if torch.is_grad_enabled() and not table_of(module, CHILDREN):
            self.give(Mark.USED, table_of(module, PARAMETERS).values())

    def on_detach(self, parameters: Iterable[Tensor], line: Line | None) -> None:
        """A value that depends on them leaves autograd's sight there."""
        self.on_cut(site_of_line(line), False, *_ids(parameters))

    def on_checkpoint(self, module: Module, line: Line | None) -> None:
        """It is running in a reentrant checkpoint that no gradient can enter."""
        self.on_cut(site_of_line(line), True, *_ids(table_of(module, PARAMETERS).values()))

    def _on_held(self, held: Sequence[Tensor], *, is_checked: bool) -> None:
        self.give(Mark.HELD, held)
        self.on_gradients(is_checked, *_ids([one for one in held if one.grad is not None]))

    def glance(self, optimizer: Optimizer) -> None:
        """At a step that is not checked."""
        if self.has_suspects():
            self._on_held(parameters_of(optimizer), is_checked=False)

    def before_update(self, held: Sequence[Tensor]) -> None:
        unfed = (one for one in held if one.grad is None and not self.has(Mark.FED, one))
        self._unfed = [(one, glimpse(one)) for one in unfed if one.requires_grad]

    def after_update(self) -> None:
        unfed, self._unfed = self._unfed, []
        for one, before in unfed:
            if before is not None and before.isfinite().all() and not before.equal(glimpse(one)):
                self.on_move(id(one))

    def look(self, optimizer: Optimizer) -> None:
        held = [one for one in parameters_of(optimizer) if not torch.nn.parameter.is_lazy(one)]
        self._on_held(held, is_checked=True)
        unfed = (one for one in held if one.requires_grad and one.grad is None)
        if new := [one for one in unfed if not self.has(Mark.FED | Mark.STARVED, one)]:
            self._names.learn(new)
            trains = functools.cache(functools.partial(self._model_has, Mark.FED))
            site, is_all_idle = site_of_line(users_line()), not self.has(Mark.FED, *held)
            for one in new:
                tensors = {self._names.get(one) or "a parameter": likeness(one)}
                is_stray = not trains(self._names.model_of(one))
                self.add_starved(id(one), tensors, site, is_stray, is_all_idle)
