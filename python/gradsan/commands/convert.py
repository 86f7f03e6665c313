"""Rewrites a PyTorch file as safetensors, for `gradsan diff`. Not a command of its own."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from gradsan.base.errors import UsageError
from gradsan.worker.job import Job, require_torch

_MAX_DEPTH = 64


def _explain(cause: Exception, is_zip: bool) -> str:
    """Why loading failed. PyTorch's own messages advise turning weights_only off."""
    if "TorchScript" in str(cause):
        return "it is a TorchScript program. Save its state_dict()"
    if not isinstance(cause, pickle.UnpicklingError):
        return f"PyTorch cannot load it: {type(cause).__name__}: {cause}"
    if refused := re.search(r"GLOBAL (\S+)", str(cause)):
        return (
            f"it holds pickled objects ({refused[1]}), which are never loaded. "
            "Save a dict of tensors, such as model.state_dict()"
        )
    kind = "a pickle" if is_zip else "a plain pickle or a checkpoint in the legacy format"
    return f"it is {kind} that this PyTorch will not load with weights_only. Save it as safetensors"


def _load(path: str) -> object:
    import torch

    is_zip = zipfile.is_zipfile(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as cause:
        raise UsageError(_explain(cause, is_zip)) from None


def _leaves(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    if not isinstance(value, Mapping | list | tuple):
        yield ".".join(path), value
        return
    if len(path) >= _MAX_DEPTH:
        raise UsageError("it is nested too deeply")
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, (*path, str(key)))


def main(job: Job) -> dict[str, Any]:
    """Converts `source` to `target`. A bare tensor gets the empty name."""
    require_torch()
    import torch

    from gradsan.pytorch.tensors import files as tensor_files

    source = job.options["source"]
    job.progress(f"reading {source}")
    tensors: dict[str, torch.Tensor] = {}
    others = []
    for name, value in _leaves(_load(source)):
        if not isinstance(value, torch.Tensor):
            others.append(name)
        elif name in tensors:
            raise UsageError(f'two tensors would both be named "{name}"')
        elif value.is_meta:
            raise UsageError(f'"{name}" is on the meta device, and has no values')
        else:
            tensors[name] = value
    try:
        plain = {
            name: tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            for name, tensor in tensors.items()
        }
        tensor_files.save(plain, job.options["target"])
    except (OSError, ValueError, RuntimeError) as cause:
        raise UsageError(f"cannot make a temporary copy of its tensors: {cause}") from None
    if not others:
        return {}
    more = f" and {len(others) - 1} more" if len(others) > 1 else ""
    return {"note": f'Not tensors, and so not compared: "{others[0]}"{more} in {source}.'}
