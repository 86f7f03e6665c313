"""Opens what `torch.save` wrote, in either format, or a plain pickle."""

import dataclasses
import io
import struct
import zipfile
from typing import IO, Any

from gradsan.checkpoints import pickles
from gradsan.checkpoints.stored import DTYPES, Read, in_memory, is_native

ZIP_MAGIC = b"PK\3\4"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LOCAL_HEADER = struct.Struct("<26xHH")
_DTYPE_OF_STORAGE = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}


@dataclasses.dataclass(eq=False)
class Storage:
    dtype: str
    count: int
    read: Read = dataclasses.field(default_factory=lambda: in_memory(b""))


class Window(io.RawIOBase):
    """Some bytes of a file, as a file."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._place = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = (0, self._place, self._size)[whence] + offset
        if self._place < 0:
            raise OSError("a seek before the start")
        return self._place

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._place), 0)
        buffer[:count] = self._read(self._place, count) if count else b""
        self._place += count
        return count


def part_of(read: Read, start: int, size: int) -> Read:
    def read_part(offset: int, count: int) -> bytes:
        if offset + count > size:
            raise ValueError("a tensor reaches past its bytes")
        return read(start + offset, count)

    return read_part


def reader_of(path: str) -> Read:
    """It keeps no file open, as a checkpoint may have thousands."""

    def read(offset: int, count: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            if len(data := file.read(count)) < count:
                raise ValueError(f"{path} is truncated")
        return data

    return read


class _Storages(dict[str, Storage]):
    def __call__(self, key: Any) -> Any:
        if not (isinstance(key, tuple) and key[:1] == ("storage",)):
            return key[1] if isinstance(key, tuple) and key[:1] == ("module",) else None
        kind = pickles.name_of(key[1]).removesuffix("Storage")
        return self.setdefault(str(key[2]), Storage(_DTYPE_OF_STORAGE.get(kind, kind), key[4]))


def _load_zip(read: Read, file: IO[bytes]) -> Any:
    storages = _Storages()
    with zipfile.ZipFile(file) as archive:
        members = {one.filename.partition("/")[2]: one for one in archive.infolist()}
        if "constants.pkl" in members:
            raise ValueError("it is a TorchScript program. Save its state_dict()")
        if min(one.header_offset for one in members.values()):
            raise ValueError("it holds several archives, one after another")
        if "byteorder" in members and not is_native(archive.read(members["byteorder"]).decode()):
            raise ValueError("it was saved on a big-endian machine")
        tree = pickles.load(io.BytesIO(archive.read(members["data.pkl"])), storages)
        for key, storage in storages.items():
            member = members[f"data/{key}"]
            if member.compress_type == zipfile.ZIP_STORED:
                lengths = _LOCAL_HEADER.unpack(read(member.header_offset, _LOCAL_HEADER.size))
                start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
                storage.read = part_of(read, start, member.file_size)
            else:
                storage.read = in_memory(archive.read(member))
    return tree


def _load_pickles(read: Read, file: IO[bytes]) -> Any:
    """The legacy format has three pickles before the tree, and the storages' keys after it."""
    storages = _Storages()
    first = pickles.load(file)
    if not (type(first) is int and first == _LEGACY_MAGIC):
        if file.read(1):
            raise ValueError("it holds more than one pickle")
        return first
    pickles.load(file)
    if not pickles.load(file)["little_endian"]:
        raise ValueError("it was saved on a big-endian machine")
    tree, keys = pickles.load(file, storages), pickles.load(file)
    start = file.tell()
    for storage in (storages[key] for key in keys):
        size = storage.count * DTYPES[storage.dtype][1]
        storage.read, start = part_of(read, start + 8, size), start + 8 + size
    return tree


def load(read: Read, size: int) -> Any:
    """A tree of unbuilt objects, with a Storage for each that it points to."""
    with io.BufferedReader(Window(read, size)) as file:
        is_zip = size >= len(ZIP_MAGIC) and read(0, len(ZIP_MAGIC)) == ZIP_MAGIC
        return (_load_zip if is_zip else _load_pickles)(read, file)
