"""Decides which of the user's files a reproducer may hold, and in what form."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gradsan.core.secrets import Syntax, holds_token, masked_bytes, names_secret

_CHUNK_BYTES = 2**24
_LONGEST_TOKEN = 256
_KEY_SUFFIXES = (".pem", ".key", ".p12", ".pfx", ".jks")


@dataclass(frozen=True)
class Copies:
    """Files by their paths in the reproducer's copy of the case. The first is the case."""

    originals: Mapping[str, Path] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    masked: Mapping[str, bytes] = field(default_factory=dict)  # the content of those that change

    @property
    def included(self) -> dict[str, Path]:
        return {name: path for name, path in self.originals.items() if name not in self.left_out}


def _is_private(name: str, original: Path) -> bool:
    """By its name, or that of the file to which it is a link."""
    path, target = PurePosixPath(name), original.resolve()
    if any(part.startswith(".") for part in (*path.parts, target.name)):
        return True
    return path.suffix != ".py" and (path.suffix in _KEY_SUFFIXES or names_secret(path.stem))


def _is_text(path: Path) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(_CHUNK_BYTES)


def _holds_token(path: Path) -> bool:
    with open(path, "rb") as file:
        tail = b""
        for chunk in iter(functools.partial(file.read, _CHUNK_BYTES), b""):
            if holds_token(tail + chunk):
                return True
            tail = chunk[-_LONGEST_TOKEN:]
    return False


def screen(originals: Mapping[str, Path]) -> Copies:
    """Text has its secrets masked. A binary file with one is left out, as a mask would break it."""
    left_out, changed = [], {}
    for place, (name, path) in enumerate(originals.items()):
        if place and _is_private(name, path):
            left_out.append(name)
        elif not place or _is_text(path):
            content = path.read_bytes()
            syntax = Syntax.PYTHON if path.suffix == ".py" or not place else Syntax.PLAIN
            if (safe := masked_bytes(content, syntax)) != content:
                changed[name] = safe
        elif _holds_token(path):
            left_out.append(name)
    return Copies(originals, tuple(left_out), changed)
