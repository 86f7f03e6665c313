"""A tensor that lies in a file, and its bytes in row-major order, a slab at a time."""

import ctypes
import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

# Each dtype that `diff` reads: its name in a safetensors file, and its size.
DTYPES = {
    "float64": ("F64", 8),
    "float32": ("F32", 4),
    "float16": ("F16", 2),
    "bfloat16": ("BF16", 2),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 1),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 1),
    "complex128": ("C128", 16),  # The format has no name for it; only gradsan reads this one.
    "complex64": ("C64", 8),
    "int64": ("I64", 8),
    "int32": ("I32", 4),
    "int16": ("I16", 2),
    "int8": ("I8", 1),
    "uint64": ("U64", 8),
    "uint32": ("U32", 4),
    "uint16": ("U16", 2),
    "uint8": ("U8", 1),
    "bool": ("BOOL", 1),
}
_SLAB_BYTES = 1 << 24

Read = Callable[[int, int], bytes]  # so many bytes from an offset
# Bytes, with the place of their first element in the whole tensor.
Pieces = Iterator[tuple[int, bytes]]


@dataclasses.dataclass(frozen=True)
class Stored:
    """Tensors with one `memory` are the same tensor. `unread` says why there are no `pieces`."""

    dtype: str
    shape: tuple[int, ...]
    pieces: Callable[[], Pieces] = lambda: iter(())
    memory: Any = None
    unread: str | None = None
    is_part: bool = False  # of a tensor that several ranks hold

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype][1]

    def in_pytorch(self) -> Any:
        return _from_bytes(b"".join(data for _, data in self.pieces()), self.dtype).view(self.shape)


def unreadable(why: str, shape: tuple[int, ...] = ()) -> Stored:
    return Stored("", shape, unread=why)


def _from_bytes(data: bytes, dtype: str) -> Any:
    import torch

    kind = getattr(torch, dtype)
    return torch.frombuffer(bytearray(data), dtype=kind) if data else torch.empty(0, dtype=kind)


def _to_bytes(tensor: Any) -> bytes:
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.numel() else b""


def computed(dtype: str, shape: tuple[int, ...], compute: Callable[[], Any]) -> Stored:
    """One that PyTorch has to make, all at once."""
    return Stored(dtype, shape, lambda: iter([(0, _to_bytes(compute()))]))


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strided(
    read: Read, dtype: str, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], key: Any
) -> Stored:
    """A view of the storage that `key` stands for."""
    if dtype not in DTYPES:
        return unreadable(f"the dtype {dtype} is not supported", shape)
    size, count = DTYPES[dtype][1], math.prod(shape)
    axes = list(zip(shape, strides, row_major(shape), strict=True))

    def pieces() -> Pieces:
        if all(length == 1 or stride == packed for length, stride, packed in axes):
            for start in range(0, count, _SLAB_BYTES // size):
                length = min(_SLAB_BYTES // size, count - start)
                yield start, read((offset + start) * size, length * size)
        elif count:
            extent = 1 + sum((length - 1) * stride for length, stride, _ in axes)
            memory = _from_bytes(read(offset * size, extent * size), dtype)
            yield 0, _to_bytes(memory.as_strided(shape, strides))

    return Stored(dtype, shape, pieces, key and count and (key, dtype, offset, shape, strides))


def in_memory(data: bytes) -> Read:
    def read(offset: int, count: int) -> bytes:
        if offset + count > len(data):
            raise ValueError("a tensor reaches past its bytes")
        return data[offset : offset + count]

    return read


def is_native(order: str) -> bool:
    return order in ("|", "=", "<", "little") and sys.byteorder == "little"
