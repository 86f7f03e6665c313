"""Writes tensors as safetensors files, with neither the safetensors package nor NumPy."""

import ctypes
import json
import os
from collections.abc import Mapping

import torch

_LENGTH_BYTES = 8
_CODES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float8_e4m3fnuz: "F8_E4M3FNUZ",
    torch.float8_e5m2fnuz: "F8_E5M2FNUZ",
    torch.float8_e8m0fnu: "F8_E8M0",
    torch.complex128: "C128",  # The format has no name for it; only gradsan reads this one.
    torch.complex64: "C64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def code_of(dtype: torch.dtype) -> str | None:
    """The format's name for a dtype."""
    return _CODES.get(dtype)


def save(tensors: Mapping[str, torch.Tensor], path: str | os.PathLike[str]) -> None:
    """Writes the values, one tensor at a time. Strides and aliasing are not kept."""
    # Wider dtypes come first, which aligns every tensor.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
    entries = {}
    end = 0
    for name, tensor in ordered:
        if tensor.dtype not in _CODES:
            raise ValueError(f'"{name}" has the dtype {tensor.dtype}, which is not supported')
        start, end = end, end + tensor.numel() * tensor.element_size()
        code = _CODES[tensor.dtype]
        entries[name] = {"dtype": code, "shape": list(tensor.shape), "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    with open(path, "wb") as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for _, tensor in ordered:
            dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
            file.write((ctypes.c_ubyte * dense.nbytes).from_address(dense.data_ptr()))
