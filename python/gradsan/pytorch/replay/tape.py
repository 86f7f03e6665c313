"""Records the calls of users' operators and of collectives, and answers a replay's calls from that.

So none of them runs twice. What a replay would pass to one is compared with what it really got, and
the replay goes on from what it really returned.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsan.base.shield import contained
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.internals.operators import divert, formals, undivert
from gradsan.pytorch.internals.tensors import storage_address, tree_flatten, tree_unflatten
from gradsan.pytorch.replay.operators import substitute, widened
from gradsan.pytorch.tensors.copies import overwrite
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed
from gradsan.pytorch.tensors.snapshots import Snapshot, snapshot_all
from gradsan.pytorch.tensors.stats import comparable, compare

_COLLECTIVES = "_c10d_functional"
# A record whose inputs are this near to the replay's is the one, without a look at the others.
_NEAR = 0.01

Handler = Callable[[Any, Any, Any, Any], Any]  # of an operator, its kernel and its arguments


class UnrecordedError(Exception):
    """The compiled code made no such call through Python, as inside a CUDA graph."""


class _Local(threading.local):
    handler: Handler | None = None


_local = _Local()
_lock = threading.Lock()
_users: collections.Counter[Any] = collections.Counter()


def _through_handler(op: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    handler = _local.handler
    if handler is None:
        return kernel(*args, **kwargs)
    try:
        _local.handler = None  # What the operator calls is its own affair.
        return handler(op, kernel, args, kwargs)
    finally:
        _local.handler = handler


@contextlib.contextmanager
def _handling(ops: Collection[Any], handler: Handler) -> Iterator[None]:
    """This thread's calls of the operators go to `handler`. A dispatch mode would change which
    kernels some of PyTorch's own operators choose."""
    with _lock:
        for op in ops:
            _users[op] += 1
            if _users[op] == 1:
                divert(op, functools.partial(_through_handler, op))
    outer, _local.handler = _local.handler, handler
    try:
        yield
    finally:
        _local.handler = outer
        with _lock:
            for op in ops:
                _users[op] -= 1
                if _users[op] == 0:
                    undivert(op)


def _name(op: Any) -> str:
    """The compiler may turn a collective into its form that works in place."""
    name = str(op.overloadpacket)
    return name.removesuffix("_out").removesuffix("_") if op.namespace == _COLLECTIVES else name


def _forms(op: Any) -> set[Any]:
    if op.namespace != _COLLECTIVES:
        return {op}
    space, name = getattr(torch.ops, _COLLECTIVES), _name(op).partition(".")[2]
    forms = (name, f"{name}_", f"{name}_out", "wait_tensor")
    return {getattr(space, form).default for form in forms if hasattr(space, form)}


def _waits(op: Any) -> bool:
    return _name(op) == f"{_COLLECTIVES}.wait_tensor"


def _bound(op: Any, args: Any, kwargs: Any) -> tuple[dict[str, Tensor], list[str], str]:
    """A call's tensors by name, the names of those that it writes to, and its other arguments."""
    tensors, written, others = {}, [], []
    for place, formal in enumerate(formals(op)):
        value = args[place] if place < len(args) else kwargs.get(formal.name, formal.default_value)
        listed = isinstance(value, list | tuple)
        for number, item in enumerate(value if listed else [value]):
            name = f"{formal.name}[{number}]" if listed else formal.name
            if isinstance(item, Tensor) and not (formal.kwarg_only and formal.name == "out"):
                tensors[name] = item
                written += [name] if formal.alias_info and formal.alias_info.is_write else []
            elif isinstance(item, int | float | str):
                others.append(item)
    return tensors, written, repr(others)


@dataclass(eq=False)
class _Record:
    inputs: dict[str, Any]
    others: str
    written: dict[str, Any]
    results: list[Any]
    structure: Any


@dataclass
class Heard:
    """What one call of a replay would pass in one argument, and what was really passed."""

    key: tuple[int, int, str]  # the node, the call within it, and the argument
    op: str
    real: Snapshot
    value: Tensor


class Tape:
    """The calls of one pass of one call of a graph. `side` is the flag of that pass."""

    def __init__(self, joint: Joint, side: int, *, may_repeat: bool) -> None:
        """With `may_repeat`, a user's operator that left no record is run again."""
        self.may_repeat = may_repeat
        self.failure: Exception | None = None
        self._ops: set[Any] = set()
        self._records: dict[str, list[_Record]] = collections.defaultdict(list)
        # The results that a collective has yet to fill, by the address of their memory.
        self._awaited: dict[int, list[tuple[_Record, int, Any]]] = {}
        self._earlier: dict[int, collections.Counter[str]] = {}
        self._matches: dict[tuple[int, int], _Record] = {}
        counts: collections.Counter[str] = collections.Counter()
        for node in joint.taped:
            if node.flags & side:
                self._earlier[node.index] = counts.copy()
                counts.update(map(_name, node.callees.taped))
                self._ops.update(*map(_forms, node.callees.taped))

    # ---- Recording ----

    def recording(self) -> contextlib.AbstractContextManager[None]:
        return _handling(self._ops, self._record) if self._ops else contextlib.nullcontext()

    def _fail(self, error: Exception) -> None:
        self.failure = error.with_traceback(None)
        self._records.clear()

    def _record(self, op: Any, kernel: Any, args: Any, kwargs: Any) -> Any:
        record = contained(lambda: self._before(op, args, kwargs), self._fail)
        result = kernel(*args, **kwargs)
        if record is not None:
            contained(lambda: self._after(record, op, (args, kwargs), result), self._fail)
        return result

    def _before(self, op: Any, args: Any, kwargs: Any) -> _Record | None:
        if self.failure or is_capturing():
            return None
        tensors, _, others = _bound(op, args, kwargs)
        with unnoticed():
            return _Record({} if _waits(op) else snapshot_all(tensors), others, {}, [], None)

    def _after(self, record: _Record, op: Any, call: Any, result: Any) -> None:
        with unnoticed():
            if _waits(op):
                for awaiting, place, layout in self._awaited.pop(storage_address(result), ()):
                    awaiting.results[place] = snapshot_all({0: result.as_strided(*layout)})[0]
                return
            leaves, record.structure = tree_flatten(result)
            made = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
            if op.namespace == _COLLECTIVES:
                record.results = [UnrecordedError] * len(leaves)
                for place, tensor in made.items():
                    layout = (tensor.shape, tensor.stride(), tensor.storage_offset())
                    self._awaited.setdefault(storage_address(tensor), []).append(
                        (record, place, layout)
                    )
            else:
                tensors, written, _ = _bound(op, *call)
                kept = snapshot_all({**made, **{name: tensors[name] for name in written}})
                record.results = [kept.get(place, leaf) for place, leaf in enumerate(leaves)]
                record.written = {name: kept[name] for name in written}
        self._records[_name(op)].append(record)

    # ---- Playing back ----

    def playing(
        self, node: Node, heard: list[Heard], *, unfilled: bool, on_host: bool, alone: bool
    ) -> contextlib.AbstractContextManager[None]:
        """Answers the calls that running the node makes, and adds their inputs to `heard`.

        `unfilled` says that an input of zeros may stand for memory that nothing has written.
        `alone` says that the job has no process group.
        """
        if self.failure is not None:
            raise self.failure
        numbers: collections.Counter[str] = collections.Counter()

        def answer(op: Any, kernel: Any, args: Any, kwargs: Any) -> Any:
            if _waits(op):
                return args[0]
            tensors, written, others = _bound(op, args, kwargs)
            telling = {k: t for k, t in tensors.items() if not unfilled or t.count_nonzero()}
            name, key = _name(op), (node.index, numbers.total())
            expected = self._earlier.get(node.index, collections.Counter())[name] + numbers[name]
            numbers[name] += 1
            record = self._matches.get(key) or self._match(name, tensors, telling, others, expected)
            if record is None:
                draws = torch.Tag.nondeterministic_seeded in op.tags
                if self.may_repeat and alone and not draws and op.namespace != _COLLECTIVES:
                    return kernel(*args, **kwargs)
                raise UnrecordedError(name)
            self._matches[key] = record
            for argument, value in telling.items():
                if isinstance(real := record.inputs[argument], Snapshot):
                    passed = value.clone() if argument in written else value
                    heard.append(Heard((*key, argument), name, real, passed))
            for argument in written:
                overwrite(tensors[argument], _fetch(record.written[argument], on_host))
            if UnrecordedError in [item for item in record.results if isinstance(item, type)]:
                raise UnrecordedError(name)
            results = [_fetch(item, on_host) for item in record.results]
            return _as_wide_as(tensors, record, tree_unflatten(results, record.structure))

        return _handling(set().union(*map(_forms, node.callees.taped)), answer)

    def _match(
        self,
        name: str,
        tensors: dict[str, Tensor],
        telling: dict[str, Tensor],
        others: str,
        expected: int,
    ) -> _Record | None:
        """The compiler may reorder calls, and a subgraph may make any number, so the record is the
        one whose inputs are nearest. Those around the `expected` place are tried first."""
        shapes = {argument: tensor.shape for argument, tensor in tensors.items()}
        taken = set(self._matches.values())
        ranked = sorted(
            ((record.others != others, record in taken, abs(place - expected), place), record)
            for place, record in enumerate(self._records[name])
            if {argument: real.shape for argument, real in record.inputs.items()} == shapes
        )
        distances: dict[_Record, float] = {}
        for rank, record in ranked:
            if rank[0] and not ranked[0][0][0]:
                break
            distances[record] = _distance(record, telling)
            if distances[record] < _NEAR:
                break
        return min(distances, key=distances.__getitem__, default=None)


def _fetch(item: Any, on_host: bool) -> Any:
    if not isinstance(item, Snapshot):
        return item
    return item.on_host() if on_host else item.exact()


def _distance(record: _Record, tensors: dict[str, Tensor]) -> float:
    total = 0.0
    for argument, tensor in tensors.items():
        if comparable(tensor):
            stats = compare([(tensor, _fetch(record.inputs[argument], tensor.is_cpu))])[0].stats
            total += min(stats.error, 2.0) + bool(stats.nonfinite_mismatches)
    return total


def _as_wide_as(tensors: dict[str, Tensor], record: _Record, result: Any) -> Any:
    """Inside a subgraph that runs in a wider dtype, the results must have that dtype too."""
    wider = [t.dtype for k, t in tensors.items() if t.dtype != record.inputs[k].dtype]
    return substitute(result, lambda item: widened(item, wider[0].to_real())) if wider else result
