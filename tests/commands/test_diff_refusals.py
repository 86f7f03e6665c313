"""Each rule by which `gradsan diff` refuses a file. A refusal names the file and the cause."""

import io
import json
import os
import pickle
import struct
import warnings
import zipfile

import numpy as np
import pytest


def framed(header, data=b""):
    return struct.pack("<Q", len(header)) + header + data


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **changes}


def safetensors(size=8, **entries):
    return framed(json.dumps(entries).encode(), bytes(size))


def npy(descr="'<f4'", order="False", shape="(2,)", size=8, rest=""):
    header = f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, {rest}}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(size)


def saved(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(content=None, method=zipfile.ZIP_DEFLATED, names=("x.npy",)):
    buffer = io.BytesIO()
    with warnings.catch_warnings(), zipfile.ZipFile(buffer, "w", method) as archive:
        warnings.simplefilter("ignore")
        for name in names:
            archive.writestr(name, content or npy())
    return buffer.getvalue()


def patched(archive, offset, layout, value, record=b"PK\1\2"):
    """The archive with one field of its first record of that kind replaced."""
    changed = bytearray(archive)
    struct.pack_into(layout, changed, archive.index(record) + offset, value)
    return bytes(changed)


def index(**weight_map):
    return json.dumps({"weight_map": weight_map}).encode()


CASES = {
    "bad.safetensors": [
        (b"", "empty"),
        (b"\1\2\3", "truncated"),
        (safetensors(x=entry())[:20], "truncated"),
        (safetensors(4, x=entry()), "truncated"),
        (struct.pack("<Q", 100_000_001) + b"{}", "100 MB"),
        (struct.pack("<Q", 2**64 - 1) + b"{}", "100 MB"),
        (framed(b"[]"), "not a JSON object"),
        (framed(b'{"x":}'), "invalid JSON"),
        (framed(b'{"\xff":1}'), "UTF-8"),
        (framed(b'{"x":' + b"[" * 100_000), "nested too deeply"),
        (framed(b'{"x":1,"x":1}'), "duplicate key"),
        (safetensors(0, __metadata__={"a": 1}), "__metadata__"),
        (safetensors(x=3), 'no string "dtype"'),
        (safetensors(x=entry(dtype="F99")), 'unknown dtype "F99"'),
        (safetensors(x=entry(dtype="F4", shape=[16])), "F4 is not supported"),
        (safetensors(x=entry(dtype="F4", shape=[17])), "whole bytes"),
        (safetensors(x=entry(shape=None)), 'no list "shape"'),
        (safetensors(x=entry(shape=[-2])), "not negative"),
        (safetensors(x=entry(shape=[1.5])), "whole numbers"),
        (safetensors(x=entry(shape=[2**62 + 2])), "overflows"),
        (safetensors(x=entry(shape=[2**64 + 2])), "overflows"),
        (safetensors(x=entry(shape=[2] + [1] * 16)), "16 dimensions"),
        (safetensors(x=entry(shape=[3])), "need 12 bytes"),
        (safetensors(x=entry(data_offsets=[8, 0])), "in that order"),
        (safetensors(12, x=entry(), y=entry(data_offsets=[4, 12])), "overlap"),
        (safetensors(12, x=entry(data_offsets=[4, 12])), "gap"),
        (safetensors(9, x=entry()), "trailing bytes"),
        (safetensors(**{"\x1b[2J": 1}), 'tensor "?[2J"'),
        (b"version https://git-lfs", "git lfs pull"),
    ],
    "bad.npy": [
        (b"1.0, 2.0, 3.0", "magic"),
        (b"\x93NUMPY\4\0\0\0", "version 4.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "too large"),
        (npy()[:30], "truncated"),
        (npy(size=7), "truncated"),
        (npy() * 2, "trailing bytes"),
        (saved(np.array([{}])), "pickled objects"),
        (pickle.dumps([1]), "pickled objects"),
        (saved(np.zeros(2, "f4,f4")), "structured"),
        (saved(np.array(["text"])), "U4 is not supported"),
        (npy(shape=f"({2**32}, {2**32})"), "overflows"),
        (npy(shape=f"({2**64},)"), "overflows"),
        (npy(shape="(-2,)"), "not negative"),
        (npy(shape="2"), "tuple"),
        (npy(shape=str((1,) * 17)), "16 dimensions"),
        (npy(order="0"), "True or False"),
        (npy(descr="(" * 9000), "expected a dtype"),
        (npy(rest="'shape': (2,)"), "once each"),
    ],
    "bad.npz": [
        (npz()[:-10], "truncated"),
        (npz(saved(np.array([{}]))), "x.npy: it holds pickled objects"),
        (patched(npz(npy() + bytes(10**6)), 24, "<I", len(npy())), "inflates past its stated"),
        (patched(npz(), 24, "<I", 20), "inflates past its stated"),
        (patched(npz(npy(size=4)), 24, "<I", len(npy())), "less than its stated"),
        (patched(npz(), 24, "<I", 2**31), "stated size cannot"),
        (patched(npz(), 16, "<I", 0), "CRC-32"),
        (patched(npz(method=zipfile.ZIP_STORED), -1, "B", 1), "CRC-32"),
        (patched(npz(), 35, "B", 255, b"PK\3\4"), "compressed data is corrupt"),
        (patched(npz(), 8, "B", 1), "encrypted"),
        (patched(npz(), 10, "<H", 12), "method 12"),
        (patched(npz(), 42, "<I", 1), "not where the directory says"),
        (patched(npz(names=("x.npy", "y.npy")), 20, "<I", 150), "overlaps"),
        (patched(npz(), 10, "<H", 9, b"PK\5\6"), "directory is corrupt"),
        (patched(npz(), 12, "<I", 2**30, b"PK\5\6"), "100 MB"),
        (npz(names=("x.npy", "x.npy")), "duplicate member"),
    ],
    "bad.index.json": [
        (b"{", "invalid JSON"),
        (b"{}", "weight_map"),
        (index(x=1), "not a file's name"),
        (index(x="../good.safetensors"), "leaves the index's folder"),
        (index(x="a/../../good.safetensors"), "leaves the index's folder"),
        (index(x="/good.safetensors"), "leaves the index's folder"),
        (index(x="absent.safetensors"), "absent.safetensors: No such file"),
        (index(x="bad.index.json"), "not a safetensors"),
        (index(y="good.safetensors"), '"y" is missing from its shard'),
    ],
    "bad.csv": [(b"1.0, 2.0, 3.0", "not a safetensors")],
}


@pytest.fixture
def refused(cli, tmp_path):
    (tmp_path / "good.safetensors").write_bytes(safetensors(x=entry()))

    def check(name, cause):
        result = cli("diff", "good.safetensors", name, cwd=tmp_path)
        assert (result.status, result.stdout, result.report) == (2, "", None)
        assert name in result.stderr
        assert cause in result.stderr

    return check


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        pytest.param(name, content, cause, id=f"{name}: {cause}")
        for name, cases in CASES.items()
        for content, cause in cases
    ],
)
def test_bad_file(refused, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    refused(name, cause)


def test_what_is_not_a_file(refused, tmp_path):
    refused("absent.npy", "No such file")
    os.mkfifo(tmp_path / "pipe.npy")
    refused("pipe.npy", "not a regular file")


def test_an_index_past_100_megabytes(refused, tmp_path):
    with open(tmp_path / "big.index.json", "wb") as file:
        file.truncate(100_000_001)
    refused("big.index.json", "100 MB")


def test_bad_folders(refused, tmp_path):
    (tmp_path / "dump").mkdir()
    refused("dump", "no tensors")
    (tmp_path / "dump" / "step.npz").write_bytes(npz())
    (tmp_path / "dump" / "step.safetensors").write_bytes(safetensors(x=entry()))
    refused("dump", '"step/x" is also in dump/step.npz')
