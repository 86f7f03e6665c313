"""The binding to src/base/secret.h, which says what looks like a secret."""

import enum
from ctypes import c_bool, c_char_p, c_int, c_size_t

from gradsan.core.native import ERROR, TEXT, encode_text, function

MASK = "***"
Syntax = enum.IntEnum("Syntax", "PLAIN PYTHON", start=0)

_masked = function("gs_masked", TEXT, TEXT, c_int, ERROR)
_names_secret = function("gs_names_secret", c_bool, c_char_p, c_size_t)
_holds_token = function("gs_holds_token", c_bool, c_char_p, c_size_t)


def masked(text: str, syntax: int = Syntax.PLAIN) -> str:
    return "\0".join(_masked(part, syntax) for part in text.split("\0"))


def masked_bytes(content: bytes, syntax: int) -> bytes:
    """For a text in any encoding that extends ASCII. All other bytes stay as they are."""
    return masked(content.decode("latin-1"), syntax).encode("latin-1")


def names_secret(name: str) -> bool:
    encoded = encode_text(name) or b""
    return bool(_names_secret(encoded, len(encoded)))


def holds_token(content: bytes) -> bool:
    return bool(_holds_token(content, len(content)))
