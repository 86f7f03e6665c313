"""Writes the fuzzers' first inputs, partner files and dictionary into the working folder."""

import io
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

ROOT = Path(__file__).resolve().parent.parent
GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
TENSORS = {"module.w": GRID, "n": np.array(3), "e": np.zeros((0, 2), np.float16)}
WORDS = "BF16 F8_E4M3 F6_E2M3 C64 BOOL U64 __metadata__ _orig_mod. module. weight_map ../ True"
NUMBERS = ["1e308", "-1", "1e-320", "9223372036854775807", "4294967296", "null", "[]", "{}"]


def written(writer: Callable[..., None], *args: Any, **kwargs: Any) -> bytes:
    buffer = io.BytesIO()
    writer(buffer, *args, **kwargs)
    return buffer.getvalue()


def zip64_archive() -> bytes:
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 1  # type: ignore[misc]
    try:
        return written(np.savez_compressed, **TENSORS)
    finally:
        zipfile.ZIP64_LIMIT = limit  # type: ignore[misc]


def main() -> None:
    fortran = np.asfortranarray(GRID)
    files = {
        "fortran.npy": written(np.save, fortran),
        "mixed.npz": written(np.savez_compressed, **{**TENSORS, "module.w": fortran}),
        "mixed.safetensors": safetensors.numpy.save(TENSORS, {"format": "np"}),
        "other.safetensors": safetensors.numpy.save({"b": GRID > 3}),
    }
    shards = {**dict.fromkeys(TENSORS, "mixed.safetensors"), "b": "other.safetensors"}
    index = json.dumps({"metadata": {"total_size": 1.5e2}, "weight_map": shards}).encode()
    reports = [path.read_bytes() for path in sorted(ROOT.glob("tests/data/schema1/*.json"))]
    corpora = {
        "json": [index, rb'["\ud83d\ude00\n", -0.5e-3, true, null, 18446744073709551616]'],
        "safetensors": [files["mixed.safetensors"], files["other.safetensors"]],
        "index": [index],
        "npy": [files["fortran.npy"]]
        + [written(np.save, GRID.astype(code)) for code in (">f8", "<f2", ">c8", "u1", "U2")]
        + [written(np.lib.format.write_array, GRID, version=(3, 0))],
        "npz": [files["mixed.npz"], written(np.savez, **TENSORS), zip64_archive()],
        "report": reports,
        "secrets": [
            b"train.py\n--api-key\nabc\n-kabc\na.password=1\nhttps://me:abc@host/?sig=1\n-m\nx",
            b"TOKEN: str = '''hf_" + b"aB3" * 12 + b"'''  # secret: x\nget('auth', default='y')",
            b"Authorization: Bearer abc\n-----BEGIN PRIVATE " + b"KEY-----\n" + b"Ab1" * 16,
        ],
    }
    for parser, seeds in corpora.items():
        files |= {f"../corpus/{parser}/seed{number}": seed for number, seed in enumerate(seeds)}
    for name, content in files.items():
        Path("files", name).parent.mkdir(parents=True, exist_ok=True)
        Path("files", name).write_bytes(content)

    keys = re.findall(r"`([a-z_-]+)`", (ROOT / "docs/report-format.md").read_text("utf-8"))
    words = [f'"{key}"' for key in sorted(set(keys))] + WORDS.split() + NUMBERS
    Path("words.dict").write_text("".join(json.dumps(word) + "\n" for word in words))


if __name__ == "__main__":
    main()
