"""`gradsan diff` on files that PyTorch wrote."""

import collections
import dataclasses
import enum
import io
import itertools
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.filterwarnings("ignore")
GRID = torch.arange(12.0).reshape(3, 4)
FLOATS = "float64 float32 float16 bfloat16 complex64"
FLOAT8 = "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
DISCRETE = "int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool"


def test_every_safetensors_dtype(cli, tmp_path):
    names = f"{FLOATS} {FLOAT8} {DISCRETE}".split()
    b = {name: torch.arange(37).to(getattr(torch, name)) for name in names}
    a = {name: (value.real if value.is_complex() else value).double() for name, value in b.items()}
    save_file(a, tmp_path / "a.safetensors")
    save_file(b, tmp_path / "b.safetensors")
    report = cli("diff", "a.safetensors", "b.safetensors", cwd=tmp_path).report
    found = {tensor["name"]: (tensor["dtype"], tensor["error"]) for tensor in report["tensors"]}
    assert found == {name: (name, 0) for name in names}


def test_nested_checkpoints_get_dotted_names(cli, tmp_path):
    grid = torch.arange(12.0).reshape(3, 4)
    model = {"module.t": torch.nn.Parameter(grid.bfloat16().T), "module.s": grid.to_sparse()}
    checkpoint = {"model": model, "state": [{0: grid[1, 2]}, grid[:0], grid[:, 1]], "epoch": 3}
    torch.save(checkpoint, tmp_path / "a.pt")
    flat = {"model.t": grid.T, "model.s": grid, "state.0.0": grid[1, 2], "state.1": grid[:0]}
    flat["state.2"] = -grid[:, 1]
    save_file({name: value.contiguous().clone() for name, value in flat.items()}, tmp_path / "b")
    report = cli("diff", "a.pt", "b", cwd=tmp_path).report
    errors = {tensor["name"]: tensor["error"] for tensor in report["tensors"]}
    assert errors == {**dict.fromkeys(flat, 0), "state.2": 2}
    assert '"epoch"' in report["notes"][-1]


def test_a_bare_tensor_matches_any_name(cli, tmp_path):
    torch.save(torch.ones(3), tmp_path / "a.pt")
    save_file({"w": torch.ones(3)}, tmp_path / "b.safetensors")
    assert cli("diff", "a.pt", "b.safetensors", cwd=tmp_path).status == 0


def test_without_python_it_says_what_is_needed(cli, tmp_path):
    torch.save(torch.ones(3), tmp_path / "a.pt")
    result = cli("diff", "a.pt", "a.pt", cwd=tmp_path, python="/nonexistent/python")
    assert result.status == 2
    assert "a.pt: reading a PyTorch file needs Python" in result.stderr


@pytest.fixture
def diff(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *paths, **options: cli("diff", *paths, cwd=tmp_path, **options)


def assert_holds(diff, path, tensors):
    """That the file has these very values, as either side."""
    save_file({name: one.contiguous().clone() for name, one in tensors.items()}, "expected")
    for result in (diff(path, "expected"), diff("expected", path)):
        assert result.status == 0, result.stdout + result.stderr
        found = {one["name"]: one.get("max_error", 0) for one in result.report["tensors"]}
        assert found == dict.fromkeys(tensors, 0)


def rezipped(tensors, method=zipfile.ZIP_STORED, change=lambda name, content: content):
    saved, result = io.BytesIO(), io.BytesIO()
    torch.save(tensors, saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(result, "w", method) as target:
        for name in source.namelist():
            if (content := change(name.partition("/")[2], source.read(name))) is not None:
                target.writestr(name, content)
    return result.getvalue()


@pytest.fixture(scope="module")
def views():
    """They share one storage, which is many tiles long."""
    base = torch.randn(6, 200, 300, generator=torch.Generator().manual_seed(0))
    found = {f"permuted{order}": base.permute(order) for order in itertools.permutations(range(3))}
    found |= {"stepped": base[1:, ::3, 5::2], "column": base[..., 7], "element": base[1, 2, 3]}
    found |= {"expanded": base[0, :, :1].expand(4, 200, 99), "empty": base[:, :0]}
    return found | {"windows": base[0, 0].unfold(0, 50, 3), "last": base[-1]}


@pytest.mark.parametrize("form", ["zip", "legacy", "deflated", "zip64", "no checksums"])
def test_views_are_read_in_place(diff, tmp_path, monkeypatch, views, form):
    torch.serialization.set_crc32_options(form != "no checksums")
    try:
        torch.save(views, "a.pt", _use_new_zipfile_serialization=form != "legacy")
    finally:
        torch.serialization.set_crc32_options(True)
    if form == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    if form in ("deflated", "zip64"):
        method = zipfile.ZIP_DEFLATED if form == "deflated" else zipfile.ZIP_STORED
        (tmp_path / "a.pt").write_bytes(rezipped(views, method))
    assert_holds(diff, "a.pt", views)


def test_it_needs_neither_pytorch_nor_room_for_a_copy(tmp_path, views):
    torch.save(views, tmp_path / "a.pt")
    (tmp_path / "torch.py").write_text("raise ImportError")
    command = ["sh", "-c", 'ulimit -f 100 && exec "$0" diff a.pt a.pt', EXECUTABLE]
    variables = {"GRADSAN_PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_big_endian_values(diff, tmp_path):
    def swap(name, content):
        if name.startswith("data/"):
            return np.frombuffer(content, "<u4").byteswap().tobytes()
        return b"big" if name == "byteorder" else content

    tensors = {"w": GRID.T, "c": (GRID * (1 + 2j)).conj(), "n": GRID.numpy().astype(">f2")}
    (tmp_path / "a.pt").write_bytes(rezipped(tensors, change=swap))
    assert_holds(diff, "a.pt", tensors | {"n": GRID})


def test_values_that_have_to_be_computed(diff):
    torch.manual_seed(0)
    dense = torch.randn(2, 4, 6, 3)
    masked = dense * (torch.rand(4, 6, 1) < 0.4)
    sparse = {f"coo{axes}": masked.to_sparse(axes) for axes in (1, 3, 4)}
    layouts = {"csr": None, "csc": None, "bsr": (2, 3), "bsc": (2, 3)}
    for name, blocks in layouts.items():
        options = {"layout": getattr(torch, f"sparse_{name}"), "blocksize": blocks}
        sparse[name] = masked[0, ..., 0].to_sparse(**options)
        sparse[f"batched {name}"] = masked.to_sparse(**options, dense_dim=1)
    sparse["none"] = torch.zeros(2, 3).to_sparse()
    indices = torch.randint(50, (1, 150))
    values = torch.randn(150, 4) * torch.tensor([1e-6, 1, 30, 1000])
    for name in f"{FLOATS} int64 int32 int16 int8 bool".split():
        repeated = values.to(getattr(torch, name))
        sparse[f"repeated {name}"] = torch.sparse_coo_tensor(indices, repeated, (50, 4))
    scales, points = torch.rand(6) / 10, torch.arange(6)
    quantized = {
        "whole": torch.quantize_per_tensor(dense, 0.03, 100, torch.quint8).transpose(0, 2),
        "channels": torch.quantize_per_channel(dense, scales.double(), points, 2, torch.qint8),
        "floats": torch.quantize_per_channel(dense, scales, points / 3, 2, torch.quint8),
    }
    lazy = {"negated": (GRID * (1 + 2j)).conj().imag, "integers": torch._neg_view(GRID.long())}
    torch.save(sparse | quantized | lazy, "a.pt")
    expected = {name: one.to_dense() for name, one in sparse.items()}
    expected |= {name: one.dequantize() for name, one in quantized.items()}
    assert_holds(diff, "a.pt", expected | {"negated": -2 * GRID, "integers": -GRID.long()})


class Trainer:
    @dataclasses.dataclass
    class Config:
        prior: torch.Tensor

    class Table(dict):
        pass

    class Mode(enum.Enum):
        TRAIN = 1


@pytest.mark.parametrize("zipped", [True, False])
def test_nested_classes_in_protocol_2(diff, zipped):
    state = {"config": Trainer.Config(GRID), "table": Trainer.Table(w=-GRID)}
    torch.save(state | {"mode": Trainer.Mode.TRAIN}, "a.pt", _use_new_zipfile_serialization=zipped)
    assert_holds(diff, "a.pt", {"config.prior": GRID, "table.w": -GRID})


def test_the_classes_that_dill_saves_whole(diff):
    import dill  # which a machine for the GPU tests need not have

    class Local(torch.nn.Linear):
        pass

    model, pair = Local(2, 3), collections.namedtuple("Pair", "x y")(GRID, 1)
    state = {"model": model, "pair": pair, "config": Trainer.Config(-GRID), "array": GRID.numpy()}
    torch.save(state | {"schedule": lambda step: step}, "a.pt", pickle_module=dill)
    expected = {f"model.{name}": one for name, one in model.state_dict().items()}
    assert_holds(diff, "a.pt", expected | {"pair.0": GRID, "config.prior": -GRID, "array": GRID})


class Wrapper(torch.Tensor):
    """A subclass that saves whatever state it is given."""

    def __new__(cls, state):
        self = torch.Tensor._make_wrapper_subclass(cls, GRID.shape)
        self.state = state
        return self

    def __getstate__(self):
        return self.state

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def test_a_wrapper_subclass_with_any_state(diff):
    states = {"dict": {"w": GRID}, "tuple": (GRID, 3), "list": [{"w": GRID}], "bare": GRID}
    torch.save({name: Wrapper(state) for name, state in states.items()}, "a.pt")
    assert_holds(diff, "a.pt", dict.fromkeys(["dict.w", "tuple.0", "list.0.w", "bare"], GRID))
    torch.save({"w": GRID, "packed": Wrapper((b"values", 3))}, "a.pt")
    result = diff("a.pt", "a.pt")
    assert result.status == 3 and "packed cannot be compared" in result.report["reason"]


def changed(member, content):
    return rezipped({"w": GRID}, change=lambda name, old: content if name == member else old)


def in_legacy_format():
    torch.save({"w": GRID}, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
    return buffer.getvalue()


def with_wrong_bit(tensor):
    return rezipped({"w": tensor}).replace(struct.pack("<f", 11), struct.pack("<f", -11))


def as_torchscript():
    with zipfile.ZipFile(buffer := io.BytesIO(rezipped({"w": GRID})), "a") as archive:
        archive.writestr("archive/constants.pkl", b").")
    return buffer.getvalue()


DAMAGED = {
    "TorchScript": as_torchscript,
    "data/0: it is corrupt: its CRC-32": lambda: with_wrong_bit(GRID),
    "checksum does not match": lambda: with_wrong_bit(GRID[:2].T),
    'tensor "w": it reaches past the end': lambda: changed("data/0", bytes(47)),
    'no member "data/0"': lambda: changed("data/0", None),
    "neither little nor big": lambda: changed("byteorder", b"middle"),
    "it is damaged": lambda: changed("data.pkl", b"\x80\2}"),
    "several archives": lambda: rezipped({"w": GRID}) + rezipped({"w": -GRID}),
    "it is truncated": lambda: in_legacy_format()[:-1],
    "16 dimensions": lambda: rezipped({"w": torch.ones([1] * 17)}),
    "would both be named": lambda: rezipped({"a.b": GRID, "a": {"b": GRID}}),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_bad_file_is_refused_with_the_cause(diff, tmp_path, cause):
    (tmp_path / "a.pt").write_bytes(DAMAGED[cause]())
    result = diff("a.pt", "a.pt")
    assert result.status == 2 and "a.pt: " in result.stderr and cause in result.stderr


def test_our_own_files_agree_with_the_safetensors_package(tmp_path):
    from safetensors.torch import load_file

    from gradsan.pytorch.tensors import files as tensor_files

    grid = torch.arange(6.0).reshape(2, 3)
    tensors = {"b": grid > 2, "t": grid.bfloat16().T, "e": grid[:0], "c": (grid * 1j)[1, 1].conj()}
    tensor_files.save(tensors, tmp_path / "ours")
    torch.testing.assert_close(load_file(tmp_path / "ours"), tensors, rtol=0, atol=0)
