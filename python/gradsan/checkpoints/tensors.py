"""Tells the tensors among unbuilt objects, by the functions that would have made them.

Each is described as a chunk of the index. `copy` is the file for values that lie in the pickle.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

from gradsan.checkpoints import archives
from gradsan.checkpoints.archives import Storage, copy_out
from gradsan.checkpoints.pickles import Unbuilt, bytes_of, name_of, sizes_of
from gradsan.core.native import Entry

_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
_WRAPPERS = ("_rebuild_parameter", "_rebuild_device_tensor_from")


def unread(why: str, shape: Sequence[int] = ()) -> Entry:
    return {"unread": why, "shape": shape}


def _dense(storage: Entry, dtype: str, shape: Sequence[int], is_fortran: bool = False) -> Entry:
    strides = [math.prod(shape[:k] if is_fortran else shape[k + 1 :]) for k in range(len(shape))]
    return {"storage": storage, "dtype": dtype, "offset": 0, "shape": shape, "strides": strides}


def _view(args: tuple[Any, ...], copy: str) -> Entry:
    storage, (offset,) = args[0], sizes_of(args[1:2])
    if name_of(storage) == "_load_from_bytes":  # A plain pickle holds it as a file of its own.
        storage = archives.load(copy_out(bytes_of(storage.args[0]) or b"", copy))
    if not (isinstance(storage, Storage) and storage.entry):
        raise ValueError("a tensor has no storage")
    view = _dense(storage.entry, storage.dtype, sizes_of(args[2]))
    return view | {"offset": offset, "strides": sizes_of(args[3])}


def _plain(name: str, args: tuple[Any, ...], copy: str) -> Entry:
    view = _view(args, copy)
    if name.endswith("v3"):
        view["dtype"] = name_of(args[6])
    flags = args[-1] if isinstance(args[-1], dict) else {}
    return view | {flag: True for flag in ("conj", "neg") if flags.get(flag)}


def _part(value: Any, copy: str) -> Entry:
    if isinstance(value, int | float):
        return _dense(copy_out(struct.pack("<f", value), copy).entry, "float32", ())
    return chunk_of(value, copy) or unread("a part of it is no tensor")


def _quantized(args: tuple[Any, ...], copy: str) -> Entry:
    integers, (_, scale, zero_point, *axis) = _view(args, copy), args[4]
    parts = [integers, _part(scale, copy), _part(zero_point, copy)]
    chunk = {"encoding": "quantized", "shape": integers["shape"], "parts": parts}
    return chunk | {"axis": int(axis[0])} if axis else chunk


def _sparse(layout: Any, data: tuple[Any, ...], copy: str) -> Entry:
    encoding = str(layout.args[0]).removeprefix("torch.")
    count = 2 if encoding == "sparse_coo" else 3
    parts = [_part(part, copy) for part in data[:count]]
    return {"encoding": encoding, "shape": sizes_of(data[count]), "parts": parts}


def _array(shape: Any, dtype: Any, is_fortran: bool, data: Any, copy: str) -> Entry | None:
    """NumPy's. None for one of strings or objects."""
    code, order, shape = str(dtype.args[0]), dtype.state[1], sizes_of(shape)
    if code[0] in "OUS":
        return None
    if code != "b1" and code[0] not in _NUMPY_KINDS:
        return unread(f"the dtype {order}{code} is not supported", shape)
    name = "bool" if code == "b1" else f"{_NUMPY_KINDS[code[0]]}{8 * int(code[1:])}"
    raw = data.encode("latin1") if isinstance(data, str) else bytes_of(data)
    storage = copy_out(raw or b"", copy).entry | {"big_endian": order == ">"}
    return _dense(storage, name, shape, is_fortran)


def _made_by(name: str, args: tuple[Any, ...], copy: str) -> Entry | None:
    if name.startswith("_rebuild_tensor"):
        return _plain(name, args, copy)
    if name.startswith(_WRAPPERS):
        return chunk_of(args[0], copy)
    if name.startswith("_rebuild_from_type"):
        return _made_by(name_of(args[0]), args[2], copy)
    if name == "_rebuild_qtensor":
        return _quantized(args, copy)
    if name == "_rebuild_sparse_tensor":
        return _sparse(args[0], args[1], copy)
    if name == "_rebuild_meta_tensor_no_storage":
        return unread("it is on the meta device, and has no values", sizes_of(args[1]))
    if name == "_frombuffer":
        return _array(args[2], args[1], args[3] == "F", args[0], copy)
    return None


def chunk_of(value: Any, copy: str) -> Entry | None:
    if isinstance(value, Storage):
        return _dense(value.entry, value.dtype, sizes_of([value.count]))
    if not isinstance(value, Unbuilt):
        return None
    state = value.args[2] if value.name == "_create_array" else value.state  # That is dill's.
    if value.name in ("_reconstruct", "_create_array") and isinstance(state, tuple):
        _, shape, dtype, is_fortran, data = state
        return _array(shape, dtype, is_fortran, data, copy)
    return _made_by(value.name, value.args, copy)


def is_wrapper_subclass(value: Any) -> bool:
    """Whether it is a tensor whose values are all in other tensors, which are its state."""
    is_subclass = isinstance(value, Unbuilt) and value.name.startswith("_rebuild_from_type")
    return is_subclass and name_of(value.args[0]) == "_rebuild_wrapper_subclass"
