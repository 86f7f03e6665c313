"""`gradsan versions`, and the environments that it makes."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch

from gradsan.reports import catalogue

pytestmark = pytest.mark.slow

SPLIT_ROUNDING = catalogue.FOLDER / "conv_log_softmax_by_hand.py"


def program(path, commands):
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return path


@pytest.mark.every_torch
def test_each_install_is_one_row_broken_or_not(cli, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    broken = {
        tmp_path / "bare/bin/python": "No module named 'torch'",
        tmp_path / "nothing": "no such program",
        tmp_path / "bare": "it is a folder",
        program(
            tmp_path / "quits", "echo cannot go on; exit 7"
        ): "status 7 while starting up: cannot",
    }
    flags = [word for python in (*broken, sys.executable) for word in ("--python", python)]
    ours = {"PYTHONPATH": Path(torch.__file__).parent.parent}
    result = cli("versions", SPLIT_ROUNDING, "--device", "cpu", *flags, env=ours)
    *rows, working = result.report["versions"]
    for row, (python, error) in zip(rows, broken.items(), strict=True):
        assert (row["python"], row["torch"], row["verdict"]) == (str(python), None, "inconclusive")
        assert error in row["reason"]
    assert (working["torch"], working["verdict"]) == (torch.__version__, "fault")
    # On the CPU, PyTorch 2.10 fails to compile with that option, so it cannot be judged.
    emulates = True if torch.__version__ >= "2.11" else None
    assert working["cures"] == {"pin": True, "emulate_precision_casts": emulates, "aot_eager": True}
    assert f"present in {torch.__version__}" in result.stdout
    assert result.status == 1


@pytest.mark.real_process
@pytest.mark.long
def test_a_healthy_case_needs_no_cure_and_may_print(cli, tmp_path):
    case = tmp_path / "case.py"
    case.write_text(
        "import torch\nprint('hello')\nCOMPILE = {'backend': 'aot_eager'}\n"
        "def case(device): return torch.nn.Linear(4, 3), (torch.randn(2, 4),)"
    )
    result = cli("versions", case, "--python", sys.executable)
    assert [(row["verdict"], row["cures"]) for row in result.report["versions"]] == [("pass", None)]
    assert (result.status, "hello" in result.stderr, "hello" in result.stdout) == (0, True, False)


def test_a_case_that_no_install_can_load_is_bad_input(cli):
    result = cli("versions", catalogue.__file__, "--python", sys.executable)
    assert result.status == 2
    assert "defines no function `case`" in result.stderr


@pytest.mark.parametrize("listed", [None, "", "latest", "2.10.0,", "../2.10", "2.10 --pre", "2"])
def test_bad_or_missing_versions_are_refused(cli, listed):
    result = cli("versions", SPLIT_ROUNDING, *([] if listed is None else [f"--torch={listed}"]))
    assert (result.status, result.report) == (2, None)
    assert "--torch" in result.stderr


@pytest.fixture(params=["pip", "uv"])
def wheels(request, monkeypatch, tmp_path):
    """A folder of empty wheels, which is all that the one installer on the PATH can reach."""
    folder, programs = tmp_path / "wheels", tmp_path / "programs"
    folder.mkdir()
    programs.mkdir()
    for name in ("torch", "numpy", "setuptools"):
        with zipfile.ZipFile(folder / f"{name}-0.1.2-py3-none-any.whl", "w") as wheel:
            info = f"{name}-0.1.2.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1.2\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    if request.param == "uv":
        uv = shutil.which("uv") or pytest.skip("uv is not installed")
        program(programs / "uv", f'PATH="{os.environ["PATH"]}" exec "{uv}" "$@"')
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("PIP_NO_INDEX", "UV_OFFLINE"):
        monkeypatch.setenv(name, "1")
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(folder))
    return folder


@pytest.mark.real_process
@pytest.mark.long
def test_an_environment_is_reused_only_if_it_is_whole(cli, wheels, request):
    def row():
        return cli("versions", SPLIT_ROUNDING, "--torch", "0.1").report["versions"][0]

    python = row()["python"]
    folder = Path(python).parent.parent
    ask = "import importlib.metadata as m; print(m.distribution('torch').read_text('INSTALLER'))"
    installer = subprocess.check_output([python, "-I", "-c", ask], text=True).strip()
    assert installer == request.node.callspec.params["wheels"]

    shutil.rmtree(wheels)
    assert row()["python"] == python
    (folder / "complete").unlink()
    assert "cannot install torch 0.1" in row()["reason"]
    assert not folder.exists()
