"""Finds the user's names for parameters, in a program that hands over no model."""

import gc
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils.weak import WeakIdKeyDictionary

_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def _parts(module: Module, kind: str) -> list[tuple[str, Any]]:
    """Read directly, so that none of the user's code runs, and a half-built module does no harm."""
    return [(name, part) for name, part in vars(module).get(kind, {}).items() if part is not None]


def _named_parameters(module: Module, prefix: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    seen.add(id(module))
    for name, parameter in _parts(module, "_parameters"):
        yield prefix + name, parameter
    for name, child in _parts(module, "_modules"):
        if id(child) not in seen:
            wraps = name in _WRAPPED or isinstance(module, _PARALLEL)
            yield from _named_parameters(child, prefix if wraps else f"{prefix}{name}.", seen)


def _is_the_compiler_s(module: Module) -> bool:
    """Dynamo keeps the user's layers under names of its own."""
    return isinstance(module, torch.fx.GraphModule) or type(module).__name__ == "FakeRootModule"


def _find_models() -> list[Module]:
    """The modules that are part of no other, largest first."""
    modules = [item for item in gc.get_objects() if issubclass(type(item), Module)]
    own = [module for module in modules if not _is_the_compiler_s(module)]
    children = {id(child) for module in own for _, child in _parts(module, "_modules")}
    roots = [module for module in own if id(module) not in children]
    return sorted(roots, key=lambda root: -len(list(_named_parameters(root, "", set()))))


class Names:
    """Names as `named_parameters` gives them, less the wrappers of torch.compile, DDP and FSDP."""

    def __init__(self) -> None:
        self._models: list[weakref.ref[Module]] = []
        self._names = WeakIdKeyDictionary()
        self._bearers: weakref.WeakValueDictionary[str, Tensor] = weakref.WeakValueDictionary()

    def get(self, tensor: Tensor) -> str | None:
        return self._names.get(tensor)

    def learn(self, args: Iterable[Any]) -> None:
        """Looks up the parameters among `args`. Only one that no known model has costs a search."""
        new = {id(a): a for a in args if isinstance(a, Parameter) and a not in self._names}
        if new:
            self._take_from_models(new)
        if new:
            self._models = [weakref.ref(model) for model in _find_models()]
            self._take_from_models(new)
        for parameter in new.values():
            self._names[parameter] = None

    def _take_from_models(self, new: dict[int, Parameter]) -> None:
        for reference in self._models:
            model = reference()
            for name, parameter in () if model is None else _named_parameters(model, "", set()):
                if new.pop(id(parameter), None) is not None:
                    self._give(name, parameter)

    def _give(self, name: str, parameter: Tensor) -> None:
        unique, number = name, 1
        while unique in self._bearers:
            number += 1
            unique = f"{name} (model {number})"
        self._names[parameter], self._bearers[unique] = unique, parameter
