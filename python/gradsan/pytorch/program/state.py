"""Finds the tensors that a program can reach, and puts them back as they were."""

import argparse
import contextlib
import enum
import functools
import inspect
import random
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals import modules
from gradsan.pytorch.tensors.copies import duplicate, is_inexact, is_plain, overwrite, wide_dtype
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all

_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_ATOMS = (str, bytes, int, float, type(None), type, types.ModuleType, torch.dtype, torch.device)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_CONTAINERS = (dict, list, set, deque, OrderedDict, defaultdict)
# Anything larger is a data set or a vocabulary, not state.
_LARGEST_CONTAINER = 10_000
_MOST_OBJECTS = 200_000


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


def is_users(function: Any) -> bool:
    path = getattr(getattr(function, "__code__", None), "co_filename", None)
    return path is not None and is_users_file(path)


def _names_in(code: types.CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _names_in(inner))]


def _function_parts(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    wrapped = getattr(function, "__wrapped__", None)
    if wrapped is not None:
        yield "", wrapped
    if wrapped is None or is_users(function):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield name, cell.cell_contents
        yield from (("default", value) for value in function.__defaults__ or ())
    if is_users(function):
        known = function.__globals__
        yield from ((name, known[name]) for name in _names_in(function.__code__) if name in known)


def _has_attributes(item: Any) -> bool:
    """The compiler's objects and the standard library's, such as loggers, are no model's state."""
    home = str(type(item).__module__)
    foreign = home.partition(".")[0] in sys.stdlib_module_names or modules.is_private_to_torch(home)
    own = not foreign or isinstance(item, (torch.nn.Module, *_NAMESPACES))
    return own and type(getattr(item, "__dict__", None)) is dict and not isinstance(item, Tensor)


def _is_users_namespace(item: Any) -> bool:
    """A class or a Python module of the user's, which may hold a counter or a cache."""
    if not isinstance(item, type | types.ModuleType):
        return False
    name = item.__module__ if isinstance(item, type) else item.__name__
    path = vars(sys.modules.get(name, sys)).get("__file__")
    return name == "__main__" or (isinstance(path, str) and is_users_file(path))


def _data_in(namespace: Any) -> dict[str, Any]:
    return {
        key: value
        for key, value in vars(namespace).items()
        if not (key.startswith("__") or callable(value) or isinstance(value, types.ModuleType))
    }


def _is_literal(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_literal, key))
    return isinstance(key, (*_ATOMS, enum.Enum))


def _slots_of(item: Any) -> dict[str, Any]:
    """The attributes of a user's object that has no dict for them."""
    classes = filter(_is_users_namespace, type(item).__mro__)
    members = (m for one in classes for m in vars(one).values() if inspect.ismemberdescriptor(m))
    return {m.__name__: getattr(item, m.__name__) for m in members if hasattr(item, m.__name__)}


def parts(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds, each with the name that the user would give it."""
    if _is_users_namespace(item):
        yield from ((_join(item.__name__, key), value) for key, value in _data_in(item).items())
        methods = vars(item).values() if isinstance(item, type) else ()
        yield from (("", method) for method in methods if isinstance(method, types.FunctionType))
    elif isinstance(item, torch.nn.Module):
        for table in (modules.PARAMETERS, modules.BUFFERS, modules.CHILDREN):
            for key, value in getattr(item, table).items():
                yield name if key == modules.COMPILED_CHILD else _join(name, key), value
        yield from (
            (_join(name, k), v) for k, v in vars(item).items() if k not in _MODULE_INTERNALS
        )
        yield from (("", type(item).forward), ("", type(item)))
    elif isinstance(item, Mapping) and len(item) <= _LARGEST_CONTAINER:
        for place, (key, value) in enumerate(item.items()):
            # Another key, such as an optimizer's parameter, may print differently in each run.
            yield f"{name}[{key!r}]" if _is_literal(key) else f"{name}[#{place}]", value
    elif isinstance(item, list | tuple | deque) and len(item) <= _LARGEST_CONTAINER:
        yield from ((f"{name}[{place}]", value) for place, value in enumerate(item))
    elif isinstance(item, types.MethodType):
        yield from ((name, item.__self__), ("", item.__func__))
    elif isinstance(item, functools.partial):
        yield from ((name, item.func), ("args", item.args), *item.keywords.items())
    elif isinstance(item, types.FunctionType):
        yield from _function_parts(item)
    elif _has_attributes(item):
        yield from ((_join(name, key), value) for key, value in vars(item).items())
        yield "", type(item)
    else:
        yield from ((_join(name, key), value) for key, value in _slots_of(item).items())


def reachable(roots: list[tuple[str, Any]], *, once: bool = True) -> Iterator[tuple[str, Any]]:
    """Each object under the roots, in the order of their definition. Unless `once`, a tensor comes
    under each of its names."""
    seen: dict[int, Any] = {}
    stack = roots[::-1]
    while stack and len(seen) < _MOST_OBJECTS:
        name, item = stack.pop()
        repeated = id(item) in seen and (once or not isinstance(item, Tensor))
        if not repeated and (not isinstance(item, _ATOMS) or _is_users_namespace(item)):
            seen[id(item)] = item
            yield name, item
            stack.extend(reversed(list(parts(name, item))))


def named_tensors(roots: list[tuple[str, Any]], *, once: bool = True) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for name, item in reachable(roots, once=once):
        if isinstance(item, Tensor) and not item.is_meta:
            unique = name or "tensor"
            while unique in found:
                unique += "'"
            found[unique] = item
    return found


def named_arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[str]:
    """The name of each positional argument."""
    inner = getattr(function, modules.COMPILED_CHILD, function)
    try:
        formals = inspect.signature(getattr(inner, "forward", inner)).parameters.values()
    except (TypeError, ValueError):
        formals = ()  # type: ignore[assignment]
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [formal.name for formal in formals if formal.kind in positional]
    return [names[place] if place < len(names) else f"args[{place}]" for place in range(len(args))]


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(items)


def _reassign(namespace: Any, data: Mapping[str, Any]) -> None:
    for key, value in data.items():
        if vars(namespace).get(key) is not value:
            setattr(namespace, key, value)


def _set_trained(tensor: Tensor, trained: bool) -> None:
    if tensor.is_leaf and tensor.requires_grad != trained:
        tensor.requires_grad_(trained)


def _resets_of(item: Any) -> Iterator[Callable[[], object]]:
    """Ways to undo what a step may do to an object, such as raise a counter or grow a cache."""
    numpy_random = sys.modules.get("numpy.random")
    if isinstance(item, torch.Generator) or (
        numpy_random and isinstance(item, numpy_random.RandomState)
    ):
        yield functools.partial(item.set_state, item.get_state())
    elif numpy_random and isinstance(item, numpy_random.Generator):
        yield functools.partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    elif type(item) is random.Random:
        yield functools.partial(item.setstate, item.getstate())
    elif isinstance(item, Tensor):
        if item.is_leaf:
            yield functools.partial(_set_trained, item, item.requires_grad)
    elif _is_users_namespace(item):
        yield functools.partial(_reassign, item, _data_in(item))
    elif isinstance(item, types.FunctionType) and is_users(item):
        for cell in item.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield functools.partial(setattr, cell, "cell_contents", cell.cell_contents)
        known = item.__globals__
        named = {name: known[name] for name in _names_in(item.__code__) if name in known}
        yield functools.partial(known.update, named)
    elif type(item) in _CONTAINERS and len(item) <= _LARGEST_CONTAINER:
        yield functools.partial(_refill, item, item.copy())
    elif _has_attributes(item):
        tables = [value for name, value in vars(item).items() if name in _MODULE_INTERNALS]
        for table in (vars(item), *(one for one in tables if isinstance(one, dict))):
            yield functools.partial(_refill, table, table.copy())
    else:
        for key, value in _slots_of(item).items():
            yield functools.partial(object.__setattr__, item, key, value)


class State:
    """The contents of a program's tensors and of the objects that hold them, at one moment."""

    def __init__(self, roots: list[tuple[str, Any]]) -> None:
        self.roots, self.tensors = roots, named_tensors(roots)
        if any(map(torch.nn.parameter.is_lazy, self.tensors.values())):
            raise ValueError(
                "the model has lazy parameters: call it once first, to give them shapes"
            )
        self._saved = snapshot_all({name: t.data for name, t in self.tensors.items()})
        self._data = {name: tensor.data for name, tensor in self.tensors.items()}
        self._resets = [reset for _, item in reachable(roots) for reset in _resets_of(item)]

    def restore(self) -> None:
        """Writes through `.data`, so that graphs the user holds stay valid."""
        for reset in self._resets:
            reset()
        with torch.no_grad():
            for name, tensor in self.tensors.items():
                data = self._data[name]
                if is_plain(tensor) and (tensor.dtype != data.dtype or not tensor.is_set_to(data)):
                    tensor.data = data
                if not data.is_inference():
                    overwrite(data, contents(self._saved[name]))

    def widen(self) -> None:
        """Until the next `restore`, the tensors are float64. Those that share memory still do."""
        storages: dict[tuple[int, torch.dtype], Tensor] = {}
        for tensor in self.tensors.values():
            if is_plain(tensor) and is_inexact(tensor.dtype) and not tensor.is_conj():
                data = tensor.data
                key = (data.untyped_storage().data_ptr(), data.dtype)
                if key not in storages:
                    whole = data.as_strided(
                        (data.untyped_storage().nbytes() // data.element_size(),), (1,), 0
                    )
                    storages[key] = duplicate(whole, wide_dtype(data.dtype, torch.float64))
                tensor.data = storages[key].as_strided(
                    data.shape, data.stride(), data.storage_offset()
                )
