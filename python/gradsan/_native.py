"""Finds the C library and the executable, and holds what every binding to the library shares."""

import ctypes
import json
import math
import sys
import weakref
from pathlib import Path
from typing import Any

EXECUTABLE = Path(__file__).with_name("gradsan")
LIBRARY = Path(__file__).with_name(
    "libgradsan.dylib" if sys.platform == "darwin" else "libgradsan.so"
)

try:
    _library = ctypes.CDLL(str(LIBRARY))
except OSError as cause:
    raise ImportError(
        f"cannot load gradsan's C library: {cause}. "
        "Install gradsan with pip or, in a checkout, run `make dev`."
    ) from None


class Error(ctypes.Structure):
    """`gradsan_error`."""

    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 1024))


class NativeError(RuntimeError):
    """A failure that the C library described. `status` is its `gradsan_status`."""

    status: int = 0


def function(name: str, restype: Any, *argtypes: Any) -> Any:
    """Binds a function of the library. Each call makes a binding with a signature of its own."""
    return ctypes.CFUNCTYPE(restype, *argtypes)((name, _library))


def free_with(owner: object, free: Any, *args: Any) -> None:
    """Calls `free` when the owner dies, but not at exit: exit handlers may still run checks."""
    weakref.finalize(owner, free, *args).atexit = False


def raise_if(failed: bool, error: Error) -> None:
    """Raises the NativeError that `error` describes, if the call that filled it in failed."""
    if failed:
        exception = NativeError(error.message.decode(errors="replace"))
        exception.status = error.status
        raise exception


_free = function("gs_free", None, ctypes.c_void_p)


def take_string(pointer: int | ctypes.c_void_p | None) -> str:
    """Copies and frees a string that the library allocated; bind its maker with `c_void_p`."""
    if not pointer:
        raise MemoryError("gradsan's C library ran out of memory")
    try:
        return ctypes.string_at(pointer).decode(errors="replace")
    finally:
        _free(pointer)


def take_json(pointer: int | None, error: Error) -> Any:
    """Parses and frees the JSON that a call returned. NULL raises what `error` describes."""
    raise_if(not pointer, error)
    return json.loads(take_string(pointer))


def encode_text(text: str) -> bytes:
    """UTF-8, in which a lone surrogate becomes `?`."""
    return text.encode(errors="replace")


def encode_json(value: object) -> bytes:
    """Strict UTF-8 JSON. A number that is not finite becomes null, and a lone surrogate `?`."""
    return json.dumps(_finite(value), ensure_ascii=False).encode(errors="replace")


def _finite(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value


def version() -> str:
    return str(function("gradsan_version", ctypes.c_char_p)().decode())
