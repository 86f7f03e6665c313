"""Rewrites a PyTorch file as safetensors, for `gradsan diff`. Not a command of its own."""

import json
import math
import os
from typing import Any

from gradsan.base.errors import UsageError, describe_failure
from gradsan.checkpoints import archives, distributed
from gradsan.checkpoints.contents import Contents
from gradsan.checkpoints.stored import DTYPES, Stored
from gradsan.worker.job import Job, find_torch

_LENGTH_BYTES = 8


def _read(path: str, contents: Contents) -> list[str]:
    """Returns the other files that it has read."""
    folder, name = os.path.split(path)
    if name == distributed.METADATA:
        return distributed.add_checkpoint(contents, folder)
    if not name.endswith(".distcp"):
        contents.add_archive(archives.reader_of(path), os.path.getsize(path))
    elif os.path.exists(os.path.join(folder, distributed.METADATA)):
        distributed.add_checkpoint(contents, folder, name)
    else:
        raise ValueError(
            f"its tensors' names are in a file {distributed.METADATA}, which is missing"
        )
    return []


def _write(tensors: dict[str, Stored], path: str) -> None:
    """A tensor with several names is written once, as safetensors' own `save_model` does it."""
    header: dict[str, Any] = {}
    firsts: dict[Any, str] = {}
    aliases, end = {}, 0
    for name, tensor in tensors.items():
        if tensor.memory and firsts.setdefault(tensor.memory, name) != name:
            aliases[name] = firsts[tensor.memory]
            continue
        start, end = end, end + (0 if tensor.unread else math.prod(tensor.shape) * tensor.itemsize)
        kind = {"unread": tensor.unread} if tensor.unread else {"dtype": DTYPES[tensor.dtype][0]}
        header[name] = kind | {"shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header | {"__metadata__": aliases}).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    with open(path, "wb") as file:
        first = file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for name, entry in header.items():
            for place, data in tensors[name].pieces():
                file.seek(first + entry["data_offsets"][0] + place * tensors[name].itemsize)
                file.write(data)


def _listed(names: list[str]) -> str:
    return f'"{names[0]}"' + f" and {len(names) - 1} more" * (len(names) > 1)


def main(job: Job) -> dict[str, Any]:
    """Converts `source` to `target`. A bare tensor gets the empty name."""
    find_torch()
    source, contents = job.options["source"], Contents()
    job.progress(f"reading {source}")
    try:
        files = _read(source, contents)
        _write(contents.tensors, job.options["target"])
    except ValueError as cause:
        raise UsageError(str(cause)) from None
    except OSError as cause:
        raise UsageError(f"cannot make a temporary copy of its tensors: {cause}") from None
    except Exception as cause:
        raise UsageError(f"it is damaged, or no checkpoint: {describe_failure(cause)}") from None
    notes = []
    if parts := [name for name, tensor in contents.tensors.items() if tensor.is_part]:
        notes.append(f"{source} holds only one rank's part of {_listed(parts)}.")
    if contents.others and contents.tensors:
        notes.append(f"Not tensors, and so not compared: {_listed(contents.others)} in {source}.")
    return {"notes": notes, "files": files}
