"""Reads a pickle without importing or calling anything that it names."""

import functools
import pickle
from collections.abc import Callable
from pickle import _Unpickler as PythonUnpickler
from typing import IO, Any


class Unbuilt:
    """What an object would have been made from. `name` is its class's or its function's."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *args: Any, **keywords: Any) -> "Unbuilt":
        # A class that a call was to make is no class here, but an unbuilt object.
        self = object.__new__(cls if isinstance(cls, type) else Unbuilt)
        self.args, self.state, self.entries, self.elements = args, None, dict(keywords), []
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.elements.append(value)

    def add(self, value: Any) -> None:
        self.elements.append(value)

    def __call__(self, *args: Any) -> "Unbuilt":
        """As a method that was pickled by its name would be."""
        return Unbuilt(self, *args)

    @property
    def attributes(self) -> dict[Any, Any]:
        return attributes_in(self.state)


def attributes_in(state: Any) -> dict[Any, Any]:
    """Those of an object's `__dict__` and of its slots."""
    parts = state if isinstance(state, tuple) else [state]
    return {k: v for part in parts if isinstance(part, dict) for k, v in part.items()}


def name_of(value: Any) -> str:
    """Of a class or a function, or of what one of those was to make, without its module."""
    known = isinstance(value, Unbuilt) or (isinstance(value, type) and issubclass(value, Unbuilt))
    return str(value.name) if known else ""


def bytes_of(value: Any) -> bytes | None:
    """Protocol 2 spells bytes as a call that encodes a string."""
    if isinstance(value, Unbuilt) and value.name == "encode" and value.args[1:] == ("latin1",):
        return str(value.args[0]).encode("latin1")
    if isinstance(value, Unbuilt) and value.name == "bytes" and not value.args:
        return b""
    return bytes(value) if isinstance(value, bytes | bytearray) else None


def sizes_of(value: Any) -> tuple[int, ...]:
    """From a tuple or a `torch.Size`."""
    sizes = tuple(value.args[0] if isinstance(value, Unbuilt) else value)
    if not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError("a shape is not made of whole numbers")
    return sizes


@functools.cache
def _class_named(name: str) -> type:
    return type("Unbuilt", (Unbuilt,), {"name": name})


class _StandIns:
    persistent_load: Callable[[Any], Any]

    def find_class(self, module: str, name: str, /) -> type:
        return _class_named(name)


class _FastReader(_StandIns, pickle.Unpickler):
    """It refuses a class that is made by a call: a nested one in protocol 2, or one of dill's."""


class _LenientReader(_StandIns, PythonUnpickler):
    pass


def load(file: IO[bytes], persistent: Callable[[Any], Any] = Unbuilt) -> Any:
    """`persistent` gives the value of each id that points out of the pickle."""
    start = file.tell()

    def read_with(kind: Any) -> Any:
        file.seek(start)
        reader = kind(file, encoding="latin1")
        reader.persistent_load = persistent
        return reader.load()

    try:
        return read_with(_FastReader)
    except pickle.UnpicklingError as cause:
        if "NEWOBJ" not in str(cause):
            raise
        return read_with(_LenientReader)
