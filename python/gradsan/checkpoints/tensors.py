"""Tells the tensors among unbuilt objects, by the functions that would have made them."""

import dataclasses
from typing import Any

from gradsan.checkpoints import archives
from gradsan.checkpoints.archives import Storage
from gradsan.checkpoints.pickles import Unbuilt, bytes_of, name_of, sizes_of
from gradsan.checkpoints.stored import (
    DTYPES,
    Stored,
    computed,
    in_memory,
    is_native,
    row_major,
    strided,
    unreadable,
)

_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_WRAPPERS = ("_rebuild_parameter", "_rebuild_device_tensor_from")


def _storage_of(value: Any) -> Storage:
    """A plain pickle holds each one as a file of its own."""
    if name_of(value) == "_load_from_bytes":
        data = bytes_of(value.args[0]) or b""
        value = archives.load(in_memory(data), len(data))
    if not isinstance(value, Storage):
        raise ValueError("a tensor has no storage")
    return value


def _view(args: tuple[Any, ...], dtype: str | None = None) -> Stored:
    storage, (offset,) = _storage_of(args[0]), sizes_of(args[1:2])
    shape, strides = sizes_of(args[2]), sizes_of(args[3])
    return strided(storage.read, dtype or storage.dtype, offset, shape, strides, storage)


def _plain(name: str, args: tuple[Any, ...]) -> Stored:
    view = _view(args, name_of(args[6]) if name.endswith("v3") else None)
    flags = args[-1] if isinstance(args[-1], dict) else {}
    if view.unread or not (flags.get("conj") or flags.get("neg")):
        return view

    def resolve() -> Any:
        tensor = view.in_pytorch().conj() if flags.get("conj") else view.in_pytorch()
        return -tensor if flags.get("neg") else tensor

    return computed(view.dtype, view.shape, resolve)


def _loaded(value: Any) -> Any:
    part = tensor_of(value)
    if part is None or part.unread:
        raise ValueError("a part of a tensor cannot be read")
    return part.in_pytorch()


def _quantized(args: tuple[Any, ...]) -> Stored:
    view, (_, scale, zero, *axis) = _view(args), args[4]

    def dequantize() -> Any:
        if not axis:
            return (view.in_pytorch().float() - zero) * scale
        shape = [-1 if k == axis[0] else 1 for k in range(len(view.shape))]
        return (
            (view.in_pytorch() - _loaded(zero).view(shape)) * _loaded(scale).view(shape)
        ).float()

    return view if view.unread else computed("float32", view.shape, dequantize)


def _sparse(layout: Any, data: tuple[Any, ...]) -> Stored:
    kind = str(layout.args[0]).removeprefix("torch.")
    count = 2 if kind == "sparse_coo" else 3
    values, shape = tensor_of(data[count - 1]), sizes_of(data[count])
    if values is None or values.unread or not kind.startswith("sparse_"):
        return unreadable("it is a sparse tensor that cannot be read", shape)

    def densify() -> Any:
        import torch

        parts = map(_loaded, data[:count])
        return getattr(torch, f"{kind}_tensor")(*parts, shape, check_invariants=True).to_dense()

    return computed(values.dtype, shape, densify)


def _array(dtype: Any, shape: Any, is_fortran: bool, data: Any) -> Stored | None:
    """None for one of strings or objects."""
    code, shape = str(dtype.args[0]), sizes_of(shape)
    if code[0] in "OUS":
        return None
    name = "bool" if code == "b1" else f"{_NUMPY_KINDS.get(code[0])}{8 * int(code[1:])}"
    if name not in DTYPES or not is_native(dtype.state[1]):
        return unreadable(f"the dtype {dtype.state[1]}{code} is not supported", shape)
    strides = row_major(shape[::-1])[::-1] if is_fortran else row_major(shape)
    raw = data.encode("latin1") if isinstance(data, str) else bytes_of(data)
    return strided(in_memory(raw or b""), name, 0, shape, strides, None)


def _made_by(name: str, args: tuple[Any, ...]) -> Stored | None:
    if name.startswith("_rebuild_tensor"):
        return _plain(name, args)
    if name.startswith(_WRAPPERS):
        return tensor_of(args[0])
    if name == "_rebuild_qtensor":
        return _quantized(args)
    if name == "_rebuild_sparse_tensor":
        return _sparse(*args)
    if name == "_rebuild_meta_tensor_no_storage":
        return unreadable("it is on the meta device, and has no values", sizes_of(args[1]))
    if name == "_frombuffer":
        return _array(args[1], args[2], args[3] == "F", args[0])
    return None


def subclass_state(value: Any) -> dict[Any, Any] | None:
    """The attributes of a tensor subclass that only wraps other tensors."""
    if not (isinstance(value, Unbuilt) and value.name.startswith("_rebuild_from_type")):
        return None
    if name_of(value.args[0]) != "_rebuild_wrapper_subclass":
        return None
    holder = Unbuilt()
    holder.state = value.args[3]
    return holder.attributes


def tensor_of(value: Any) -> Stored | None:
    """A DTensor counts as the part of it that this file holds."""
    if isinstance(value, Storage):
        return strided(value.read, value.dtype, 0, (value.count,), (1,), value)
    if not isinstance(value, Unbuilt):
        return None
    if (state := subclass_state(value)) is not None:
        local = tensor_of(state.get("_local_tensor"))
        return local and dataclasses.replace(
            local, is_part=local.shape != sizes_of(value.args[2][2])
        )
    if value.name.startswith("_rebuild_from_type"):
        return _made_by(name_of(value.args[0]), value.args[2])
    if value.name == "_reconstruct" and isinstance(value.state, tuple):
        _, shape, dtype, is_fortran, data = value.state
        return _array(dtype, shape, is_fortran, data)
    return _made_by(value.name, value.args)
