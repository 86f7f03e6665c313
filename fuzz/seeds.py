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
DTYPES = "float64 float16 float8_e5m2 complex64 int32 uint8 bool sparse_csc sparse_bsr"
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


def torch_archive(method: int) -> bytes:
    """The members of `torch.save`. C never looks inside the pickle."""
    members = {"data.pkl": b"N.", "byteorder": b"little", "data/0": GRID.tobytes()}
    members["data/1"] = np.array([0, 1, 2, 1, 1, 0]).tobytes()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def torch_indexes(archive_size: int) -> list[bytes]:
    """One for each kind of chunk in src/io/torch_index.h."""

    def view(shape: list[int], member: int = 0, offset: int = 0) -> dict[str, Any]:
        storage = {"file": "", "start": 0, "size": archive_size, "member": f"data/{member}"}
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        layout = {"shape": shape, "strides": strides, "offset": offset}
        return layout | {"storage": storage, "dtype": ("float32", "int64")[member]}

    def encoded(encoding: str, *parts: dict[str, Any]) -> dict[str, Any]:
        return {"encoding": encoding, "shape": [2, 3, 4], "parts": parts}

    whole, half = view([2, 3, 4]), view([2, 3, 2])
    copied = {"file": None, "start": 128, "size": 96, "big_endian": True}
    kinds = [
        [whole | {"strides": [1, 0, 6], "conj": True, "neg": True}],
        [whole | {"storage": copied}],
        [half, half | {"origin": [0, 0, 2]}, half | {"saved_by": 1, "offset": 1}],
        [{"storage": {"file": "mixed.safetensors", "start": 0}, "safetensor": "module.w"}],
        [encoded("quantized", whole, view([3]), view([3], 1)) | {"axis": 1}],
        [encoded("sparse_coo", view([2, 2], 1), view([2, 4]) | {"dtype": "bfloat16"})],
        [encoded("sparse_csr", view([3], 1), view([2], 1, 3), view([2, 4]))],
        [encoded("sparse_bsc", view([2], 1), view([1], 1, 3), view([1, 1, 3, 4]))],
    ]
    indexes = []
    for chunks in kinds:
        tensors = [{"name": name, "shape": [2, 3, 4], "chunks": chunks} for name in ("w", "tied")]
        indexes.append(json.dumps({"tensors": tensors, "saves_ties_twice": True}).encode())
    return indexes


def main() -> None:
    fortran = np.asfortranarray(GRID)
    files = {
        "fortran.npy": written(np.save, fortran),
        "mixed.npz": written(np.savez_compressed, **{**TENSORS, "module.w": fortran}),
        "mixed.safetensors": safetensors.numpy.save(TENSORS, {"format": "np"}),
        "other.safetensors": safetensors.numpy.save({"b": GRID > 3}),
        "archive.pt": torch_archive(zipfile.ZIP_STORED),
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
        "torch_archive": [files["archive.pt"], torch_archive(zipfile.ZIP_DEFLATED)],
        "torch_index": torch_indexes(len(files["archive.pt"])),
        "report": reports,
        "record": [(ROOT / "tests/data/record1/tiny.gradsan").read_bytes()[:-8]],
        "origins": [
            b"def graph(x):\n    # model.py:12: y = x.sin()\n    return x.sin()\ncase.py:3:sin\n"
            b"2.10.0, 2.14.1rc1.dev2+cpu"
        ],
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

    keys = re.findall(r"`([a-z_-]+)`", (ROOT / "docs/reference/report.md").read_text("utf-8"))
    words = [f'"{key}"' for key in sorted(set(keys))] + WORDS.split() + DTYPES.split() + NUMBERS
    Path("words.dict").write_text("".join(json.dumps(word) + "\n" for word in words))


if __name__ == "__main__":
    main()
