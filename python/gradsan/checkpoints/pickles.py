"""Reads a pickle without importing or calling anything that it names."""

import pickle
from collections.abc import Callable
from typing import IO, Any


class Unbuilt:
    """What an object would have been made from. `name` is its class's or its function's."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *args: Any, **keywords: Any) -> "Unbuilt":
        self = super().__new__(cls)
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
        """Those in its `__dict__` and in its slots."""
        parts = self.state if isinstance(self.state, tuple) else [self.state]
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


def load(file: IO[bytes], persistent: Callable[[Any], Any] = Unbuilt) -> Any:
    """`persistent` gives the value of each id that points out of the pickle."""

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return type("Unbuilt", (Unbuilt,), {"name": name})

        def persistent_load(self, key: Any) -> Any:
            return persistent(key)

    return Reader(file, encoding="latin1").load()
