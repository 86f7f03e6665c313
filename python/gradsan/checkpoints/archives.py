"""Loads the pickle of what `torch.save` wrote, in either format, or a plain pickle."""

import dataclasses
import io
from typing import IO, Any

from gradsan.checkpoints import pickles
from gradsan.checkpoints.binding import pickle_in_archive
from gradsan.core.native import Entry

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_COUNT_BYTES = 8
# Each class of storage, with its dtype and the bytes in an element.
_STORAGES = {
    "Double": ("float64", 8),
    "Float": ("float32", 4),
    "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2),
    "ComplexDouble": ("complex128", 16),
    "ComplexFloat": ("complex64", 8),
    "Long": ("int64", 8),
    "Int": ("int32", 4),
    "Short": ("int16", 2),
    "Char": ("int8", 1),
    "Byte": ("uint8", 1),
    "Untyped": ("uint8", 1),
    "Bool": ("bool", 1),
    "QInt8": ("int8", 1),
    "QUInt8": ("uint8", 1),
    "QInt32": ("int32", 4),
}


@dataclasses.dataclass(frozen=True)
class Span:
    """Some bytes of the file at `path`, which the index calls `file`."""

    path: str
    file: str | None
    start: int
    size: int

    @property
    def entry(self) -> Entry:
        return {"file": self.file, "start": self.start, "size": self.size}


@dataclasses.dataclass
class Storage:
    kind: str
    count: int
    entry: Entry

    @property
    def dtype(self) -> str:
        return _STORAGES[self.kind][0] if self.kind in _STORAGES else self.kind


def copy_out(data: bytes, copy: str) -> Span:
    """Appends bytes from inside a pickle to the file `copy`, where C can read them."""
    try:
        with open(copy, "ab") as file:
            return Span(copy, None, file.tell(), file.write(data))
    except OSError as cause:
        raise ValueError(f"cannot make a temporary copy of its pickled arrays: {cause}") from None


class _Storages(dict[str, Storage]):
    def __call__(self, key: Any) -> Any:
        if not (isinstance(key, tuple) and key[:1] == ("storage",)):
            return key[1] if isinstance(key, tuple) and key[:1] == ("module",) else None
        kind = pickles.name_of(key[1]).removesuffix("Storage")
        return self.setdefault(str(key[2]), Storage(kind, key[4], {}))


def load_zip(span: Span) -> Any:
    """As `load`, but NotImplemented if the bytes are no zip archive."""
    data = pickle_in_archive(span.path, span.start, span.size)
    if data is None:
        return NotImplemented
    storages = _Storages()
    tree = pickles.load(io.BytesIO(data), storages)
    for key, storage in storages.items():
        storage.entry = span.entry | {"member": f"data/{key}"}
    return tree


def _load_pickles(span: Span, file: IO[bytes]) -> Any:
    """The legacy format has three pickles before the tree, and the storages' keys after it."""
    first = pickles.load(file)
    if not (type(first) is int and first == _LEGACY_MAGIC):
        if file.tell() != span.start + span.size:
            raise ValueError("it holds more than one pickle")
        return first
    pickles.load(file)  # The format's version.
    pickles.load(file)  # The machine that saved it. The values are little-endian on any.
    storages = _Storages()
    tree, keys = pickles.load(file, storages), pickles.load(file)
    end = file.tell()
    for storage in (storages[key] for key in keys):
        start, size = end + _LEGACY_COUNT_BYTES, storage.count * _STORAGES[storage.kind][1]
        storage.entry, end = dataclasses.replace(span, start=start, size=size).entry, start + size
    if end > span.start + span.size:
        raise ValueError("it is truncated")
    return tree


def load(span: Span) -> Any:
    """A tree of unbuilt objects, with a Storage for each that it points to."""
    if (tree := load_zip(span)) is not NotImplemented:
        return tree
    with open(span.path, "rb") as file:
        file.seek(span.start)
        return _load_pickles(span, file)
