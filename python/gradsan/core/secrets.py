"""The binding to src/base/secret.h, which says what looks like a secret."""

import enum
from ctypes import c_int

from gradsan.core.native import ERROR, TEXT, function

Syntax = enum.IntEnum("Syntax", "PLAIN PYTHON", start=0)

_masked = function("gs_masked", TEXT, TEXT, c_int, ERROR)


def masked(text: str, syntax: int = Syntax.PLAIN) -> str:
    return "\0".join(_masked(part, syntax) for part in text.split("\0"))
