"""Puts together the tensors of a `torch.distributed.checkpoint` folder, from any ranks."""

import collections
import hashlib
import itertools
import math
import os
from pathlib import Path
from typing import Any

from gradsan.checkpoints import archives, pickles
from gradsan.checkpoints.contents import Contents
from gradsan.checkpoints.stored import Pieces, Read, Stored, row_major, unreadable
from gradsan.checkpoints.tensors import tensor_of

METADATA = ".metadata"
Chunk = tuple[tuple[int, ...], Stored]  # where it starts in the whole tensor


def _place_of(folder: str, info: dict[str, Any]) -> tuple[Read, int]:
    name = Path(info["relative_path"])
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f'the path "{name}" leaves the checkpoint\'s folder')
    offset, length = pickles.sizes_of((info["offset"], info["length"]))
    return archives.part_of(archives.reader_of(os.path.join(folder, name)), offset, length), length


def _pieces(shape: tuple[int, ...], chunks: list[Chunk]) -> Pieces:
    """Each run of a chunk's elements that is one in the whole tensor too."""
    strides = row_major(shape)
    for corner, chunk in chunks:
        cut = max((k for k, size in enumerate(chunk.shape) if size != shape[k]), default=0)
        run, size = math.prod(chunk.shape[cut:]), chunk.itemsize
        base = sum(at * stride for at, stride in zip(corner, strides, strict=True))
        inner = row_major(chunk.shape[:cut])
        for start, data in chunk.pieces():
            done = 0
            while done * size < len(data):
                row, within = divmod(start + done, run)
                count = min(run - within, len(data) // size - done)
                place = sum(row // inner[k] % chunk.shape[k] * strides[k] for k in range(cut))
                yield base + place + within, data[done * size : (done + count) * size]
                done += count


def _overlap(a: Chunk, b: Chunk) -> bool:
    axes = zip(a[0], a[1].shape, b[0], b[1].shape, strict=True)
    return all(max(i, j) < min(i + m, j + n) for i, m, j, n in axes)


def _whole(shape: tuple[int, ...], chunks: list[Chunk]) -> Stored:
    chunks = sorted(chunks, key=lambda chunk: chunk[0])
    if reason := next((chunk.unread for _, chunk in chunks if chunk.unread), None):
        return unreadable(reason, shape)
    ends = (zip(corner, chunk.shape, shape, strict=True) for corner, chunk in chunks)
    fits = all(at + size <= whole for end in ends for at, size, whole in end)
    filled = [chunk for chunk in chunks if math.prod(chunk[1].shape)]
    fits &= not any(itertools.starmap(_overlap, itertools.pairwise(filled)))
    fits &= len({chunk.dtype for _, chunk in chunks}) == 1
    if not fits or sum(math.prod(chunk.shape) for _, chunk in chunks) != math.prod(shape):
        return unreadable("its shards do not make up the whole of it", shape)
    return Stored(chunks[0][1].dtype, shape, lambda: _pieces(shape, filled))


def _tie_equal_matrices(tensors: dict[str, Stored]) -> None:
    """The format saves tied weights twice, and does not say that they are one."""
    kinds = collections.defaultdict(list)
    for name, tensor in tensors.items():
        if len(tensor.shape) > 1 and not tensor.unread:
            kinds[tensor.dtype, tensor.shape, next(tensor.pieces(), (0, b""))[1][:64]].append(name)
    for (dtype, shape, start), names in kinds.items():
        for name in names if len(names) > 1 and len(set(start)) > 4 else ():
            digest = hashlib.sha256()
            for place, data in tensors[name].pieces():
                digest.update(b"%d " % place + data)
            tensors[name] = Stored(
                dtype, shape, tensors[name].pieces, (dtype, shape, digest.digest())
            )


def add_checkpoint(contents: Contents, folder: str, only: str | None = None) -> list[str]:
    """Returns the files that it is in. With `only` one of those, shards count as tensors."""
    with open(os.path.join(folder, METADATA), "rb") as file:
        metadata = pickles.load(file).attributes
    chunks: dict[str, list[Chunk]] = collections.defaultdict(list)
    files, met = set(), set()
    for key, value in metadata["storage_data"].items():
        index, info = key.attributes, value.attributes
        name, corner = str(index["fqn"]), index.get("offset")
        if only not in (None, info["relative_path"]):
            continue
        files.add(info["relative_path"])
        met.add(name)
        read, size = _place_of(folder, info)
        if info.get("transform_descriptors") or read(0, min(size, 4)) != archives.ZIP_MAGIC:
            chunk = unreadable("it is compressed, or not in PyTorch's own format")
        elif corner is None:
            contents.add_archive(read, size, (name,))
            continue
        else:
            chunk = tensor_of(archives.load(read, size)) or unreadable("a shard is no tensor")
        chunks[name].append((pickles.sizes_of(corner or ()), chunk))
    for name, entry in metadata["state_dict_metadata"].items():
        shape = pickles.sizes_of(entry.attributes.get("size", ()))
        if only and not all(chunk.shape == shape for _, chunk in chunks[name]):
            for corner, chunk in chunks[name]:
                contents.add(f"{name}{list(corner)}", chunk)
        elif chunks[name] or not (only or name in met):
            contents.add(name, _whole(shape, chunks[name]))
    if only and not files:
        raise ValueError(f"the {METADATA} beside it does not name it")
    _tie_equal_matrices(contents.tensors)
    return sorted(files)
