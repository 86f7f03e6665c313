"""Whether each trained parameter gets a gradient, and each gradient reaches an optimizer.

It holds no parameter, only ids, so that a model which the job lets go of is freed.
"""

import dataclasses
import functools
import gc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from gradsan.core.steps import Reach as Ruling
from gradsan.core.steps import Starvation, judge_starvation
from gradsan.pytorch.checks.facts import Fact, Note, StepSeen
from gradsan.pytorch.internals.modules import CHILDREN, PARAMETERS, table_of
from gradsan.pytorch.internals.taps.functions import version_of
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.steps.findings import Line, cause_at, declared, likeness, listed, users_line
from gradsan.pytorch.steps.values import glimpse

NO_GRADIENT, STALE = "no-gradient", "stale-optimizer"
_CUT_OFF = (
    "The forward pass uses {names}, but in {steps} steps no gradient came back. {advice} If that "
    "is meant, set requires_grad to False."
)
_REENTRANT = "No input of this reentrant checkpoint requires one: pass use_reentrant=False."
_DETACHED = "Look for a detach, or for a result that the loss does not use."
_STALE = (
    "No optimizer holds {names}, so its gradient is lost, while this one holds a parameter that "
    "the trained model lacks. Make the optimizer after the last change to the model."
)
_ORPHANS = "No optimizer holds {}. If that is meant, set requires_grad to False to save the work."


@dataclasses.dataclass
class _Starved:
    """A parameter that an optimizer holds, and that has had no gradient yet."""

    name: str
    like: Any
    line: Line | None  # of its optimizer's step
    is_stray: bool
    is_all_idle: bool  # whether all that its optimizer holds is starved
    advice: str | None = None  # once the forward pass is known to use it
    is_located: bool = False  # whether `line` is the one that cuts it off


class Reach:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._fed: set[int] = set()  # those that have had a gradient
        self._leaves: set[int] = set()  # those that a backward pass gave one
        self._held: set[int] = set()
        self._starved: dict[int, _Starved] = {}
        self._cut_off: dict[int, Line | None] = {}  # by a reentrant checkpoint at that line
        self._orphans: dict[int, tuple[str, Any, int]] = {}  # with their versions
        self._among_trained: set[str] = set()  # the orphans in a model that an optimizer trains
        self._has_copies = False
        self._in_graphs: set[int] = set()  # those that a compiled graph takes
        self._unfed: list[tuple[Tensor, Tensor | None]] = []  # during a step, with their values
        self.optimizers = WeakIdKeyDictionary()  # as keys, those that have been found

    @property
    def wants_calls(self) -> bool:
        """Whether it would learn from the modules that the forward pass calls."""
        return any(one.advice is None and not one.is_stray for one in self._starved.values())

    def has_fed(self, parameter: Tensor) -> bool:
        return id(parameter) in self._fed

    def is_starved(self, tensor: object) -> bool:
        return id(tensor) in self._starved

    def hear_of_graph(self, args: Iterable[object]) -> None:
        """Autograd links a compiled graph to each parameter that it takes, gradient or none."""
        self._in_graphs.update(map(id, args))

    def hear_of_leaves(self, leaves: Iterable[Tensor]) -> None:
        """Those of a backward pass that has ended."""
        leaves = [one for one in leaves if one.grad is not None or id(one) not in self._in_graphs]
        fed = [one for one in leaves if isinstance(one, Parameter)]
        new = [one for one in fed if id(one) not in self._leaves]
        is_first = bool(leaves) and not self._leaves
        self._leaves.update(map(id, leaves))
        self._fed.update(map(id, leaves))
        if is_first or any(id(one) not in self._held for one in new):
            found = [one for one in gc.get_objects() if issubclass(type(one), Optimizer)]
            for optimizer in found:
                self.optimizers[optimizer] = True
            self._held.update(id(one) for each in found for one in parameters_of(each))
        for one in fed:
            # The script may update it by itself.
            if id(one) in self._orphans and self._orphans[id(one)][2] != version_of(one):
                self._held.add(id(one))
        orphans = [one for one in new if id(one) not in self._held and one.grad is not None]
        self._names.learn(orphans)
        is_trained = functools.cache(
            lambda model: (
                model is not None and not self._held.isdisjoint(map(id, model.parameters()))
            )
        )
        for one in orphans:
            if name := self._names.get(one):
                self._orphans[id(one)] = (name, likeness(one), version_of(one))
                if is_trained(self._names.model_of(one)):
                    self._among_trained.add(name)

    def hear_of_call(self, module: Module) -> None:
        """A module with children may have a parameter that it uses only at times."""
        if torch.is_grad_enabled() and not table_of(module, CHILDREN):
            for parameter in table_of(module, PARAMETERS).values():
                self.hear_of_use(parameter)

    def hear_of_use(self, parameter: Tensor) -> None:
        if (starved := self._starved.get(id(parameter))) and starved.advice is None:
            starved.advice = _DETACHED

    def hear_of_detach(self, parameters: Iterable[Tensor], line: Line | None) -> None:
        """A value that depends on them leaves autograd's sight there."""
        for starved in filter(None, map(self._starved.get, map(id, parameters))):
            if line and not starved.is_located:
                starved.line, starved.is_located = line, True

    def hear_of_cut(self, module: Module, line: Line | None) -> None:
        """It is running in a reentrant checkpoint that no gradient can enter."""
        own = table_of(module, PARAMETERS).values()
        self._cut_off |= dict.fromkeys(map(id, own), line)

    def glance(self, optimizer: Optimizer) -> None:
        """At a step that is not checked."""
        if self._starved or self._orphans:
            for one in parameters_of(optimizer):
                self._held.add(id(one))
                if one.grad is not None:
                    self._starved.pop(id(one), None)

    def before_update(self, held: Sequence[Tensor]) -> None:
        unfed = (one for one in held if one.grad is None and id(one) not in self._fed)
        self._unfed = [(one, glimpse(one)) for one in unfed if one.requires_grad]

    def after_update(self) -> None:
        """A weight that moves has had a gradient, by whatever way."""
        unfed, self._unfed = self._unfed, []
        for one, before in unfed:
            if before is not None and before.isfinite().all() and not before.equal(glimpse(one)):
                self._has_copies = True
                self._fed.add(id(one))
                self._starved.pop(id(one), None)

    def look(self, optimizer: Optimizer) -> None:
        held = [one for one in parameters_of(optimizer) if not torch.nn.parameter.is_lazy(one)]
        self._held.update(map(id, held))
        given = {id(one) for one in held if one.grad is not None}
        self._has_copies |= not given <= self._leaves
        self._fed |= given
        starved = [one for one in held if one.requires_grad and id(one) not in self._fed]
        self._starved = {key: one for key, one in self._starved.items() if key not in self._fed}
        new = [one for one in starved if id(one) not in self._starved]
        self._names.learn(new)
        is_stray = functools.cache(lambda model: self._fed.isdisjoint(map(id, model.parameters())))
        for one in new:
            name, model = self._names.get(one), self._names.model_of(one)
            stray = model is None or is_stray(model)
            self._starved[id(one)] = _Starved(
                name or "a parameter",
                likeness(one),
                users_line(),
                stray,
                self._fed.isdisjoint(map(id, held)),
            )

    def _has_successor(self, starved: _Starved, orphans: dict[str, Any]) -> bool:
        """Whether an orphan may have taken its place: the optimizer has nothing that trains, or
        some orphan is much like it, in a model that trains otherwise."""
        if starved.is_all_idle or not orphans:
            return bool(orphans)
        shape = starved.like[1]
        for name, (_, other) in orphans.items():
            changed = sum(a != b for a, b in zip(shape, other, strict=False))
            if name in self._among_trained and len(shape) == len(other) > changed:
                return True
        return False

    def conclude(self, steps: int, *, has_ended: bool = False) -> Iterator[Fact]:
        """Until the job has ended, a loss may yet be switched on."""
        if not self._leaves:
            return
        orphans = {one[0]: one[1] for key, one in self._orphans.items() if key not in self._held}
        if orphans and self._has_copies:
            yield StepSeen("whether each gradient reaches an optimizer through a copy")
            orphans = {}
        groups: dict[tuple[int, Line | None, str], dict[str, Any]] = {}
        for key, one in self._starved.items():
            line, advice = (
                (self._cut_off[key], _REENTRANT) if key in self._cut_off else (one.line, one.advice)
            )
            ruling = judge_starvation(
                Starvation(bool(advice), one.is_stray, self._has_successor(one, orphans))
            )
            if key not in self._fed:
                groups.setdefault((ruling, line, advice or ""), {})[one.name] = one.like
        for (ruling, line, advice), named in groups.items():
            if ruling == Ruling.STALE:
                cause = cause_at(line, STALE, _STALE.format(names=listed([*orphans])))
                yield declared(orphans, "no optimizer holds it", steps - 1, cause)
            elif ruling == Ruling.CUT_OFF and (has_ended or advice == _REENTRANT):
                message = _CUT_OFF.format(names=listed([*named]), steps=steps, advice=advice)
                yield declared(
                    named,
                    "it never gets a gradient",
                    steps - 1,
                    cause_at(line, NO_GRADIENT, message),
                )
            elif ruling == Ruling.IDLE and has_ended:
                yield StepSeen("whether the parameters that got no gradient are idle on purpose")
        if has_ended and orphans and not any(ruling == Ruling.STALE for ruling, _, _ in groups):
            yield Note(_ORPHANS.format(listed([*orphans])))
