"""Finds the C library and the executable, and holds what every binding to the library shares.

tests/core/test_mirrors.py compares each function, structure and constant here with the headers. A
structure or an enumeration gives its C name as its docstring.
"""

import ctypes
import json
import math
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
EXECUTABLE = PACKAGE / "gradsan"
LIBRARY = PACKAGE / ("libgradsan.dylib" if sys.platform == "darwin" else "libgradsan.so")

Entry = dict[str, Any]  # a JSON object

try:
    _library = ctypes.CDLL(str(LIBRARY))
except OSError as cause:
    raise ImportError(
        f"cannot load gradsan's C library: {cause}. "
        "Install gradsan with pip or, in a checkout, run `make dev`."
    ) from None


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """A structure's fields, from each type and the names that have it."""
    return [(name, kind) for kind, names in groups for name in names.split()]


class Error(ctypes.Structure):
    """`gradsan_error`."""

    _fields_ = fields((c_int, "status"), (ctypes.c_char * 1024, "message"))


class NativeError(RuntimeError):
    """A failure that the C library described. `status` is its `gradsan_status`."""

    status: int = 0


def encode_text(text: str | None) -> bytes | None:
    """UTF-8, in which a lone surrogate becomes `?`."""
    return None if text is None else text.encode(errors="replace")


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


# In a signature: strings that are encoded on the way in, with NULL for None, or taken and freed on
# the way out. ERROR comes last, and is supplied: the call raises NativeError if it fails.
TEXT, JSON, PATH = (type(name, (c_char_p,), {}) for name in ("TEXT", "JSON", "PATH"))
ERROR = POINTER(Error)
_ENCODERS: dict[Any, Callable[[Any], object]] = {
    TEXT: encode_text,
    JSON: encode_json,
    PATH: os.fsencode,
}
SIGNATURES: dict[str, tuple[Any, ...]] = {}


def function(name: str, restype: Any, *argtypes: Any, holds_gil: bool = False) -> Any:
    """Binds a function of the library."""
    SIGNATURES[name] = (restype, *argtypes)
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    native = prototype(restype, *argtypes)((name, _library))
    encoders, can_fail = [_ENCODERS.get(kind) for kind in argtypes], ERROR in argtypes

    def call(*args: Any) -> Any:
        error, pairs = Error(), zip(encoders, args, strict=False)
        given = [encode(arg) if encode and arg is not None else arg for encode, arg in pairs]
        result = native(*given, *[error] * can_fail)
        if can_fail and (result == -1 if restype is ctypes.c_int32 else not result):
            exception = NativeError(error.message.decode(errors="replace"))
            exception.status = error.status
            raise exception
        if restype not in (TEXT, JSON):
            return result
        try:
            text = result.value.decode(errors="replace")
        finally:
            _free(result)
        return json.loads(text) if restype is JSON else text

    return call if can_fail or any(encoders) else native


_free = function("gs_free", None, c_void_p)
VERSION: str = function("gradsan_version", c_char_p)().decode()


def owned(owner: object, handle: Any, free: Callable[[Any], object]) -> Any:
    """The handle, freed when the owner dies but not at exit: exit handlers may still run checks."""
    if not handle:
        raise MemoryError
    weakref.finalize(owner, free, handle).atexit = False
    return handle


def array(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * len(values))(*values)


class Handle:
    """An object that `new` makes and `free` frees. Its other functions are each a `method`."""

    new: Any
    free: Any

    def __init__(self, *args: Any) -> None:
        self.handle = owned(self, type(self).new(*args), type(self).free)


def method(name: str, restype: Any, *argtypes: Any) -> Any:
    """Binds a function whose first argument, which is not among `argtypes`, is a Handle's.

    It holds the GIL, since hooks fire on every thread of a job, and a handle has no lock.
    """
    call = function(name, restype, c_void_p, *argtypes, holds_gil=True)
    return lambda self, *args: call(self.handle, *args)
