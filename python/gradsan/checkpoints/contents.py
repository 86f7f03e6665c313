"""Gives each tensor in a checkpoint a dotted name, wherever it is nested."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gradsan.checkpoints import archives
from gradsan.checkpoints.pickles import Unbuilt, attributes_in, bytes_of, name_of, sizes_of
from gradsan.checkpoints.tensors import chunk_of, is_wrapper_subclass, unread
from gradsan.core.native import Entry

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
    elif is_wrapper_subclass(value):
        state = value.args[3]
        halves = state if isinstance(state, tuple) else [state]
        is_default = all(half is None or isinstance(half, dict) for half in halves)
        yield None, attributes_in(state) if is_default else state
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
    """`others` names what is no tensor and holds none, and `partial` what other ranks share."""

    def __init__(self, copy: str) -> None:
        self.copy = copy
        self.tensors: dict[str, Entry] = {}
        self.others: list[str] = []
        self.partial: list[str] = []
        self._open: set[int] = set()
        self._entered: dict[int, Any] = {}  # objects, whose references often go in circles
        self._values = 0

    def add(self, name: str, shape: Sequence[int], chunks: list[Entry]) -> None:
        if name in self.tensors:
            raise ValueError(f'two tensors would both be named "{name}"')
        self.tensors[name] = {"name": name, "shape": shape, "chunks": chunks}

    def add_alone(self, name: str, chunk: Entry) -> None:
        """As a tensor of its own, wherever it lies in a larger one."""
        self.add(name, chunk["shape"], [{k: v for k, v in chunk.items() if k != "origin"}])

    def _add_sharded_tensor(self, name: str, shape: tuple[int, ...], shards: list[Any]) -> None:
        chunks = []
        for shard in shards:
            chunk = chunk_of(shard.attributes["tensor"], self.copy)
            origin = sizes_of(shard.attributes["metadata"].attributes["shard_offsets"])
            chunks.append((chunk or unread("a shard is no plain tensor")) | {"origin": origin})
        if sum(math.prod(chunk["shape"]) for chunk in chunks) == math.prod(shape):
            self.add(name, shape, chunks)
            return
        self.partial.append(name)
        for chunk in chunks:
            self.add_alone(f"{name}{list(chunk['origin'])}" if chunks[1:] else name, chunk)

    def _add_tensor(self, name: str, value: Any) -> bool:
        """Of a DTensor or a ShardedTensor, it adds this file's part. False if it is no tensor."""
        chunk = chunk_of(value, self.copy)
        if is_wrapper_subclass(value):
            shape, state = sizes_of(value.args[2][2]), value.args[3]
            shards = state[0] if isinstance(state, tuple) and state else None
            if isinstance(shards, list) and "ShardedTensorMetadata" in map(name_of, state):
                self._add_sharded_tensor(name, shape, shards)
                return True
            chunk = chunk_of(attributes_in(state).get("_local_tensor"), self.copy)
            if chunk and chunk["shape"] != shape:
                self.partial.append(name)
        if chunk:
            self.add_alone(name, chunk)
        return chunk is not None

    def add_tree(self, value: Any, path: tuple[str, ...] = ()) -> None:
        self._values += 1
        if len(self._open) > _MOST_DEPTH or self._values > _MOST_VALUES:
            raise ValueError("it is nested too deeply")
        name = ".".join(path)
        if id(value) in self._open or id(value) in self._entered or self._add_tensor(name, value):
            return
        is_container = isinstance(value, dict | list | tuple)
        if isinstance(value, Unbuilt):
            is_container = value.name in _CONTAINERS
            self._entered |= {} if is_container else {id(value): value}
        counts = len(self.tensors), len(self.others)
        self._open.add(id(value))
        data = bytes_of(value)
        if data is not None and data.startswith(b"PK\3\4") and b"data.pkl" in data[:1024]:
            self.add_tree(archives.load(archives.copy_out(data, self.copy)), path)
        for key, part in _parts_of(value) if data is None else ():
            self.add_tree(part, path if key is None else (*path, _word(key)))
        self._open.remove(id(value))
        if is_container or len(self.tensors) > counts[0]:
            return
        if name_of(value).startswith(("_rebuild_from_type", "_rebuild_wrapper_subclass")):
            self.add_alone(name, unread("it is a tensor subclass whose values cannot be found"))
        else:
            self.others[counts[1] :] = [name]
