"""Lists the chunks of each tensor in a `torch.distributed.checkpoint` folder."""

import collections
import os
import re
from pathlib import Path
from typing import Any

from gradsan.checkpoints import archives, pickles
from gradsan.checkpoints.contents import Contents
from gradsan.checkpoints.tensors import chunk_of, unread
from gradsan.core.native import Entry, NativeError

# Ranks that save without consulting each other write one each.
METADATA = re.compile(r"(?:__([0-9]+))?\.metadata")


def _metadata_by_rank(folder: str) -> dict[int, str]:
    if os.path.exists(os.path.join(folder, ".metadata")):
        return {0: ".metadata"}
    matches = filter(None, map(METADATA.fullmatch, os.listdir(folder or ".")))
    return dict(sorted((int(match[1] or 0), match[0]) for match in matches))


def _load_item(folder: str, info: dict[str, Any]) -> tuple[archives.Span, Any]:
    file = info["relative_path"]
    if Path(file).is_absolute() or ".." in Path(file).parts:
        raise ValueError(f'the path "{file}" leaves the checkpoint\'s folder')
    start, size = pickles.sizes_of((info["offset"], info["length"]))
    span = archives.Span(os.path.join(folder, file), file, start, size)
    try:
        return span, archives.load_zip(span)
    except NativeError as cause:
        raise ValueError(f"{file}: {cause}") from None


def _size_of_chunk(entry: Any, origin: tuple[int, ...]) -> tuple[int, ...]:
    listed = (chunk.attributes for chunk in entry.attributes["chunks"])
    return next(
        pickles.sizes_of(one["sizes"])
        for one in listed
        if pickles.sizes_of(one["offsets"]) == origin
    )


def _add_items(contents: Contents, folder: str, metadata: Any, only: str | None) -> set[str]:
    """Returns the files that they are in."""
    entries = metadata["state_dict_metadata"]
    chunks: dict[str, list[Entry]] = collections.defaultdict(list)
    files, met = set(), set()
    for key, value in metadata["storage_data"].items():
        index, info = key.attributes, value.attributes
        if only not in (None, info["relative_path"]):
            continue
        name, origin = str(index["fqn"]), pickles.sizes_of(index.get("offset") or ())
        is_tensor = index.get("offset") is not None
        files.add(info["relative_path"])
        met.add(name)
        span, tree = _load_item(folder, info)
        if info.get("transform_descriptors") or (tree is NotImplemented and not is_tensor):
            chunk = unread("it is compressed, or not in PyTorch's own format")
        elif tree is NotImplemented:
            chunk = {"storage": span.entry, "safetensor": name}
            chunk |= {"shape": _size_of_chunk(entries[name], origin)} if only else {}
        elif is_tensor:
            chunk = chunk_of(tree, contents.copy) or unread("a shard is no tensor")
        else:
            contents.add_tree(tree, (name,))
            continue
        chunks[name].append(chunk | {"origin": origin})
    for name, entry in entries.items():
        shape = pickles.sizes_of(entry.attributes.get("size", ()))
        if only and not all(chunk["shape"] == shape for chunk in chunks[name]):
            for chunk in chunks[name]:
                contents.add_alone(f"{name}{list(chunk['origin'])}", chunk)
        elif chunks[name] or not (only or name in met):
            contents.add(name, shape, chunks[name])
    return files


def _merge(contents: Contents, own: Contents, rank: int) -> None:
    for name, tensor in own.tensors.items():
        chunks = [chunk | {"saved_by": rank} for chunk in tensor["chunks"]]
        if name not in contents.tensors:
            contents.add(name, tensor["shape"], chunks)
        elif contents.tensors[name]["shape"] == tensor["shape"]:
            contents.tensors[name]["chunks"] += chunks
        else:
            contents.add(f"rank{rank}/{name}", tensor["shape"], chunks)
    contents.others = list(dict.fromkeys(contents.others + own.others))
    contents.partial += own.partial


def add_checkpoint(contents: Contents, folder: str, only: str | None = None) -> list[str]:
    """Returns the files that it is in. With `only` one of those, shards count as tensors."""
    by_rank = _metadata_by_rank(folder)
    if not by_rank:
        raise ValueError("its tensors' names are in a file .metadata, which is missing")
    files: set[str] = set()
    for rank, name in by_rank.items():
        with open(os.path.join(folder, name), "rb") as file:
            metadata = pickles.load(file).attributes
        own = Contents(contents.copy)
        files |= _add_items(own, folder, metadata, only)
        _merge(contents, own, rank)
    if only and not files:
        raise ValueError("the .metadata beside it does not name it")
    return [*files, *by_rank.values()]
