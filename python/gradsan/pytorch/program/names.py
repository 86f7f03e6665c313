"""Finds the user's names for parameters, in a program that hands over no model."""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.internals.modules import CHILDREN, PARAMETERS, WRAPPED_CHILDREN, table_of

_MOST_VARIABLES = 4096
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def _parts(module: Module, kind: str) -> list[tuple[str, Any]]:
    return [(name, part) for name, part in table_of(module, kind).items() if part is not None]


def likeness(tensor: Tensor) -> tuple[int, tuple[int, ...]]:
    return dtype_code(tensor.dtype), tuple(tensor.shape)


class _Place(NamedTuple):
    """Where a parameter is. A weak reference to the tensor itself would stop `swap_tensors`."""

    owner: "weakref.ref[Module]"
    attribute: str

    def parameter(self) -> Tensor | None:
        owner = self.owner()
        return None if owner is None else table_of(owner, PARAMETERS).get(self.attribute)


def _named_parameters(module: Module, prefix: str, seen: set[int]) -> Iterator[tuple[str, _Place]]:
    seen.add(id(module))
    for name, _ in _parts(module, PARAMETERS):
        yield prefix + name, _Place(weakref.ref(module), name)
    for name, child in _parts(module, CHILDREN):
        if id(child) not in seen:
            wraps = name in WRAPPED_CHILDREN or isinstance(module, _PARALLEL)
            yield from _named_parameters(child, prefix if wraps else f"{prefix}{name}.", seen)


def parameters_in(model: Module) -> list[Tensor]:
    found = (place.parameter() for _, place in _named_parameters(model, "", set()))
    return [one for one in found if one is not None]


def _is_the_compiler_s(module: Module) -> bool:
    """Dynamo keeps the user's layers under names of its own."""
    return isinstance(module, torch.fx.GraphModule) or type(module).__name__ == "FakeRootModule"


def _find_models() -> tuple[list[Module], set[int]]:
    """The modules that are part of no other, largest first, and the ids of what optimizers hold."""
    kinds = (Module, Optimizer)
    found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    own = [item for item in found if isinstance(item, Module) and not _is_the_compiler_s(item)]
    children = {id(child) for module in own for _, child in _parts(module, CHILDREN)}
    roots = [module for module in own if id(module) not in children]
    optimizers = (item for item in found if isinstance(item, Optimizer))
    groups = (group for one in optimizers for group in vars(one).get("param_groups", ()))
    return (
        sorted(roots, key=lambda root: -len(list(_named_parameters(root, "", set())))),
        {id(parameter) for group in groups for parameter in group["params"]},
    )


class Names:
    """Names as `named_parameters` gives them, less the wrappers of torch.compile, DDP and FSDP."""

    def __init__(self, found: Callable[[list[str]], None] = lambda names: None) -> None:
        """`found` hears of all trainable parameters of the models that prove to be in training:
        those that own a parameter which is looked up, or one that an optimizer holds."""
        self._found = found
        self._models: list[weakref.ref[Module]] = []
        self._names: dict[int, str] = {}  # by the id of a parameter, which may since have died
        self._places: dict[str, _Place] = {}
        self._in_training = weakref.WeakValueDictionary[int, Module]()
        self._nameless: set[int] = set()
        self._numbers: dict[torch.Size, dict[int, int]] = {}  # of those, by shape and then by id
        self._variables: dict[tuple[int, torch.Size], str] = {}  # of leaves in no module

    def get(self, tensor: Tensor) -> str | None:
        name = self._names.get(id(tensor))
        return name if name and self._places[name].parameter() is tensor else None

    def name_of(self, parameter: Tensor) -> str:
        """Also of one that FSDP has taken out of its module again."""
        self.learn([parameter])
        held = self.holder_of(id(parameter))
        is_taken_out = held is not None and held.shape == parameter.shape
        variable = self._variables.get((id(parameter), parameter.shape))
        name = self._names[id(parameter)] if is_taken_out else variable
        return self.get(parameter) or name or self._by_shape(parameter)

    def _by_shape(self, leaf: Tensor) -> str:
        alike, number = self._numbers.setdefault(leaf.shape, {}), 1
        if isinstance(leaf, Parameter) and len(alike) < _MOST_VARIABLES:
            number = alike.setdefault(id(leaf), len(alike) + 1)
        return f"a tensor of shape {list(leaf.shape)}" + f" (number {number})" * (number > 1)

    def models_in_training(self) -> list[Module]:
        return list(self._in_training.values())

    def by_variable(self, leaf: Tensor, variable: str) -> str:
        """Its name, for which that of its variable stands if it belongs to no module."""
        if not (name := self.get(leaf)) and len(self._variables) < _MOST_VARIABLES:
            self._variables[id(leaf), leaf.shape] = variable
        return name or variable

    def describe(self, parameters: Iterable[Tensor]) -> Entry:
        """As the `tensors` of src/steps/rules.h."""
        return {self.name_of(one): likeness(one) for one in parameters}

    def holder_of(self, identity: int) -> Tensor | None:
        """What a module has now in the place where it had the parameter with this id."""
        name = self._names.get(identity)
        return self._places[name].parameter() if name else None

    def owner_of(self, tensor: Tensor) -> Module | None:
        name = self.get(tensor)
        return self._places[name].owner() if name else None

    def model_of(self, tensor: Tensor) -> Module | None:
        """The outermost module that has this parameter."""
        owner, models = self.owner_of(tensor), (reference() for reference in self._models)
        return next((one for one in models if one is not None and owner in [*one.modules()]), None)

    def learn(self, args: Iterable[Any]) -> None:
        """Looks up the parameters among `args`. Only one that no known model has costs a search."""
        new = {id(arg) for arg in args if isinstance(arg, Parameter) and not self.get(arg)}
        if new:
            self._take_from_models(new)
        if not new - self._nameless:
            return
        models, optimized = _find_models()
        self._models = [weakref.ref(model) for model in models]
        wanted = new | optimized
        self._take_from_models(new)
        self._nameless |= new
        self._found([name for model in models for name in self._name_all(model, wanted)])

    def _take_from_models(self, new: set[int]) -> None:
        for reference in self._models:
            model = reference()
            for name, place in () if model is None else _named_parameters(model, "", set()):
                if id(place.parameter()) in new:
                    new.remove(id(place.parameter()))
                    self._give(name, place)

    def _name_all(self, model: Module, wanted: set[int]) -> Iterator[str]:
        """The model's trainable parameters, if it has one that is `wanted`."""
        places = list(_named_parameters(model, "", set()))
        if not wanted.isdisjoint(id(place.parameter()) for _, place in places):
            self._in_training[id(model)] = model
            for name, place in places:
                if (parameter := place.parameter()) is not None and parameter.requires_grad:
                    yield self.get(parameter) or self._give(name, place)

    def _give(self, name: str, place: _Place) -> str:
        unique, number = name, 1
        while self._is_taken(unique, place):
            number += 1
            unique = f"{name} (model {number})"
        self._names[id(place.parameter())], self._places[unique] = unique, place
        return unique

    def _is_taken(self, name: str, wanted_for: _Place) -> bool:
        owner = self._places.get(name, wanted_for).owner()
        return owner is not None and owner is not wanted_for.owner()
