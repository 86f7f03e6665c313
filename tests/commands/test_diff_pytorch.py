"""`gradsan diff` on files that PyTorch wrote."""

import pytest

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file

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
    assert "a.pt: reading a PyTorch file needs PyTorch" in result.stderr


def test_our_own_files_agree_with_the_safetensors_package(tmp_path):
    from safetensors.torch import load_file

    from gradsan.pytorch.tensors import files as tensor_files

    grid = torch.arange(6.0).reshape(2, 3)
    tensors = {"b": grid > 2, "t": grid.bfloat16().T, "e": grid[:0], "c": (grid * 1j)[1, 1].conj()}
    tensor_files.save(tensors, tmp_path / "ours")
    torch.testing.assert_close(load_file(tmp_path / "ours"), tensors, rtol=0, atol=0)
