"""The binding to src/io/torch_archive.h."""

import ctypes
from ctypes import POINTER, c_bool, c_int64, c_size_t, c_void_p

from gradsan.core.native import ERROR, PATH, function

_read = function(
    "gs_torch_pickle", c_bool, PATH, c_int64, c_int64, POINTER(c_void_p), POINTER(c_size_t), ERROR
)
_free = function("gs_free", None, c_void_p)


def pickle_in_archive(path: str, start: int, size: int) -> bytes | None:
    """None if those bytes of the file are no zip archive."""
    address, length = c_void_p(), c_size_t()
    _read(path, start, size, address, length)
    if address.value is None:
        return None
    try:
        return bytes((ctypes.c_char * length.value).from_address(address.value))
    finally:
        _free(address)
