"""Writes a trace to a file that is only in memory, for a process that has no GPU.

The file has the tensors' bytes, then a pickle, then the place where that starts. The pickle names
no code but PyTorch's and ours.
"""

import contextlib
import ctypes
import dataclasses
import functools
import importlib
import io
import mmap
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import IO, Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError, describe_failure
from gradsan.base.shield import tick
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Ref
from gradsan.pytorch.graph.sites import traced_line
from gradsan.pytorch.internals import operators
from gradsan.pytorch.tensors.copies import is_plain, writable_alias
from gradsan.pytorch.tensors.modes import ambient_modes
from gradsan.pytorch.tracing.comparing import Trace
from gradsan.pytorch.tracing.on_cpu import call_on_cpu, node_on_cpu

_OURS_TO_RUN = {
    *("torch", "gradsan", "sympy", "einops"),
    *("builtins", "_operator", "operator", "math", "functools", "collections", "copyreg"),
}
_OPERATORS = (operators.OpOverload, operators.OpOverloadPacket, operators.HigherOrderOperator)
_OF_A_JOINT = (
    *("nodes", "forward_inputs", "forward_outputs", "backward_inputs", "backward_outputs"),
    *("gradient_of", "output_places", "rows", "inner"),
)
# What the job has put at these dispatch keys would be missed. A GPU's kernels always are.
_KEYS_OF_A_GPU = ("Autograd", "AutogradCUDA")
_KEYS_OF_A_CPU = ("Autograd", "AutogradCPU", "CPU")
_ALIGNMENT, _SLAB_BYTES, _OFFSET_BYTES = 256, 1 << 26, 8
_Slab = ctypes.c_char * _SLAB_BYTES


def _refuse_foreign(code: Any) -> None:
    home = getattr(code, "__module__", None) or "builtins"
    if home.partition(".")[0] not in _OURS_TO_RUN:
        raise ObstacleError(f"it needs {home}.{getattr(code, '__name__', 'code')}")


def _describe(module: fx.GraphModule) -> tuple[list[Any], dict[str, Any]]:
    """Its nodes and what it holds. PyTorch's own pickle of a graph would trace its source anew."""
    places: dict[fx.Node, Any] = {node: Ref(place) for place, node in enumerate(module.graph.nodes)}
    nodes, held = [], {}
    for node in places:
        kind, target, args, kwargs = call_on_cpu(node)
        if kind in ("get_attr", "call_module"):
            held[target] = operator.attrgetter(target)(module)
        elif kind == "call_method":
            _refuse_foreign(getattr(Tensor, target, None))
        # What `runnable` and `traced_line` read.
        value, line = node.meta.get("example_value"), traced_line(node)
        meta = {
            "example_value": Tensor if isinstance(value, Tensor) else value is not None or None,
            "stack_trace": line and f'File "{line[0]}", line {line[1]}, in ',
        }
        nodes.append(
            (kind, target, fx.node.map_arg((args, kwargs), places.__getitem__), node.name, meta)
        )
    return nodes, held


def _module(nodes: list[Any], held: dict[str, Any]) -> fx.GraphModule:
    graph, made, tensor = fx.Graph(), list[fx.Node](), torch.empty(0)

    def look_up(item: Any) -> Any:
        return made[item.slot] if type(item) is Ref else item

    for kind, target, given, name, meta in nodes:
        args, kwargs = fx.node.map_aggregate(given, look_up)
        made.append(graph.create_node(kind, target, args, kwargs, name))
        made[-1].meta = {key: tensor if one is Tensor else one for key, one in meta.items()}
    return fx.GraphModule(held, graph)


def _itself(value: Any) -> Any:
    return value


def _named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _portable(node: Node) -> Node:
    target = functools.partial(_itself, node.target()) if node.op == "constant" else node.target
    return node_on_cpu(dataclasses.replace(node, target=target, calls={}))


def _joint(fields: dict[str, Any]) -> Joint:
    return Joint(**fields).finish()


def _modes(grad: bool, autocast: torch.dtype | None) -> Callable[[], Any]:
    with torch.set_grad_enabled(grad), torch.autocast("cpu", autocast, autocast is not None):
        return ambient_modes()


class _Modes:
    """A trace's modes. The GPU's autocast becomes the CPU's."""

    def __init__(self, trace: Trace) -> None:
        device = "cuda" if trace.on_gpu else "cpu"
        with trace.modes():
            dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
            self._terms = torch.is_grad_enabled(), dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _modes, self._terms


class _Packer(pickle.Pickler):
    def __init__(self, stream: IO[bytes], file: IO[bytes]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._file = file

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return _Unpacker.tensor, self._write(item)
        if isinstance(item, torch.device):
            return torch.device, ("cpu",)
        if isinstance(item, torch.memory_format):
            # By itself it is pickled as part of any module that has imported torch, even the job's.
            return _named, ("torch", str(item).removeprefix("torch."))
        if isinstance(item, _OPERATORS):
            return operators.operator_at, (operators.path_of(item),)
        if isinstance(item, fx.GraphModule):
            return _module, _describe(item)
        if isinstance(item, Joint):
            fields = {name: getattr(item, name) for name in _OF_A_JOINT}
            return _joint, (fields | {"nodes": list(map(_portable, item.nodes))},)
        is_code = isinstance(item, type | types.FunctionType | types.BuiltinFunctionType)
        _refuse_foreign(item if is_code else type(item))
        # As F.max_pool2d, which another function has made, or whatever pybind11 has.
        if is_code and item.__qualname__ != item.__name__:
            home, name = item.__module__, item.__name__
            if getattr(sys.modules.get(home), name, None) is item:
                return _named, (home, name)
        return NotImplemented

    def _write(self, tensor: Tensor) -> tuple[Any, ...]:
        """With its gaps, a slab at a time. Returns what `_Unpacker.tensor` needs."""
        if not is_plain(tensor) or tensor.is_meta or tensor.is_quantized:
            raise ObstacleError("it holds a tensor that is not plain and dense")
        pairs = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in pairs) if tensor.numel() else 0
        offset = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        for slab in tensor.detach().as_strided([span], [1]).split(_SLAB_BYTES // tensor.itemsize):
            tick()
            host = slab.cpu().resolve_conj().resolve_neg()
            self._file.write(memoryview(_Slab.from_address(host.data_ptr()))[: host.nbytes])
        layout = tuple(tensor.shape), tensor.stride()
        return offset, span, tensor.dtype, layout, tensor.requires_grad, tensor.is_leaf


class _Unpacker(pickle.Unpickler):
    def __init__(self, memory: mmap.mmap) -> None:
        start = int.from_bytes(memory[-_OFFSET_BYTES:], "little")
        super().__init__(io.BytesIO(memory[start:]))
        self._memory = memory

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.tensor if found is _Unpacker.tensor else found

    def tensor(
        self, offset: int, span: int, dtype: torch.dtype, layout: Any, trained: bool, is_leaf: bool
    ) -> Tensor:
        if span:
            flat = torch.frombuffer(self._memory, dtype=dtype, count=span, offset=offset)
            leaf = flat.as_strided(*layout).detach()
        else:
            leaf = torch.empty_strided(*layout, dtype=dtype)
        with torch.enable_grad():
            leaf.requires_grad_(trained)
            return leaf if is_leaf else writable_alias(leaf)


def pack(trace: Trace, ranks: int) -> IO[bytes]:
    """`ranks` share the host."""
    if replaced := operators.replaced_kernels(_KEYS_OF_A_GPU if trace.on_gpu else _KEYS_OF_A_CPU):
        raise ObstacleError(f"the job has its own {replaced[0]}")
    stream, modes = io.BytesIO(), _Modes(trace)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(os.memfd_create("gradsan-trace"), "w+b"))
        try:
            content = tuple(modes if one is trace.modes else one for one in trace)
            _Packer(stream, file).dump((content, torch.get_default_dtype(), ranks))
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise ObstacleError(describe_failure(error)) from None
        file.write(stream.getvalue() + file.tell().to_bytes(_OFFSET_BYTES, "little"))
        file.flush()
        stack.pop_all()
    return file


def unpack(file: IO[bytes]) -> tuple[Trace, torch.dtype, int]:
    """And the default dtype and the number of ranks. The tensors stay in the file."""
    content, dtype, ranks = _Unpacker(mmap.mmap(file.fileno(), 0)).load()
    return Trace(*content), dtype, ranks
