"""Gives each tensor in a checkpoint a dotted name, wherever it is nested."""

from collections.abc import Iterator
from typing import Any

from gradsan.checkpoints import archives
from gradsan.checkpoints.pickles import Unbuilt, bytes_of
from gradsan.checkpoints.stored import Read, Stored, in_memory
from gradsan.checkpoints.tensors import subclass_state, tensor_of

_MOST_DEPTH = 100
_MOST_VALUES = 20_000_000
# Without these, a pickled module's names are those of its state_dict.
_TABLES = ("_parameters", "_buffers", "_modules")
_CONTAINERS = ("OrderedDict", "defaultdict", "dict", "list", "tuple")


def _parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    """A key of None adds nothing to the name."""
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif isinstance(value, set | frozenset):
        yield from enumerate(one for one in value if isinstance(one, Unbuilt))
    elif (state := subclass_state(value)) is not None:
        yield from state.items()
    elif isinstance(value, Unbuilt):
        yield from ((None, value.entries), (None, value.elements))
        yield from (
            enumerate(value.args) if len(value.args) > 1 else zip([None], value.args, strict=False)
        )
        if isinstance(value.state, dict):
            yield from ((None if key in _TABLES else key, one) for key, one in value.state.items())
        elif value.state is not None:
            yield None, value.state


def _word(key: Any) -> str:
    """An object would print as its address."""
    return f"{key.name}{list(key.args)}" if isinstance(key, Unbuilt) else str(key)


class Contents:
    """`others` names what is no tensor and holds none."""

    def __init__(self) -> None:
        self.tensors: dict[str, Stored] = {}
        self.others: list[str] = []
        self._open: set[int] = set()
        self._entered: dict[int, Any] = {}  # objects, whose references often go in circles
        self._values = 0

    def add(self, name: str, tensor: Stored) -> None:
        if self.tensors.setdefault(name, tensor) is not tensor:
            raise ValueError(f'two tensors would both be named "{name}"')

    def add_archive(self, read: Read, size: int, path: tuple[str, ...] = ()) -> None:
        self._add_tree(archives.load(read, size), path)

    def _add_tree(self, value: Any, path: tuple[str, ...]) -> None:
        self._values += 1
        if len(self._open) > _MOST_DEPTH or self._values > _MOST_VALUES:
            raise ValueError("it is nested too deeply")
        if id(value) in self._open or id(value) in self._entered:
            return
        if (tensor := tensor_of(value)) is not None:
            self.add(".".join(path), tensor)
            return
        is_container = isinstance(value, dict | list | tuple)
        if isinstance(value, Unbuilt):
            is_container = value.name in _CONTAINERS
            self._entered |= {} if is_container else {id(value): value}
        counts = len(self.tensors), len(self.others)
        self._open.add(id(value))
        data = bytes_of(value)
        if data is not None and data.startswith(archives.ZIP_MAGIC) and b"data.pkl" in data[:1024]:
            self.add_archive(in_memory(data), len(data), path)
        for key, part in _parts_of(value) if data is None else ():
            self._add_tree(part, path if key is None else (*path, _word(key)))
        self._open.remove(id(value))
        if not is_container and len(self.tensors) == counts[0]:
            self.others[counts[1] :] = [".".join(path)]
