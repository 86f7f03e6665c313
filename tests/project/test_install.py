"""Each way of installing gradsan gives a product that works outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import numpy as np
import pytest
from conftest import ROOT, long

pytestmark = [pytest.mark.slow, pytest.mark.real_process]

CASE = """
import torch

def case(device):
    return torch.nn.Linear(4, 2).to(device), (torch.randn(3, 4, device=device),)
"""

# It names gradsan only as a backend, so both that and the plugin come from the package's metadata.
SUITE = """
import pytest, torch
from torch._dynamo.backends.common import aot_autograd

def test_backend():
    torch.compile(torch.nn.Linear(4, 2), backend="gradsan")(torch.randn(3, 4)).sum().backward()

@pytest.mark.xfail(strict=True, raises=pytest.fail.Exception)
def test_plugin():
    wrong = {torch.ops.aten.tanh_backward.default: lambda up, y: up}
    backend = aot_autograd(fw_compiler=lambda graph, _: graph, decompositions=wrong)
    x = torch.randn(8, requires_grad=True)
    compiled = torch.compile(lambda x: x.tanh(), backend=backend)
    for _ in range(2):
        compiled(x).sum().backward()
"""


def run(*command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment = {**inherited, **variables}
    done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def source(kind, folder):
    if kind == "wheel":
        run("make", "-C", ROOT, "dist", f"DIST={folder}", "JOBS=1")
        (wheel,) = folder.glob("*.whl")
        assert "-manylinux_2_28_" in wheel.name and len([*folder.glob("*.tar.gz")]) == 1
        return wheel
    if kind == "sdist":
        run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
        return next(folder.iterdir())
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def check_entry_points(environment, folder):
    """Lends our PyTorch and pytest to the environment, and uses each entry point there."""
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "test_suite.py").write_text(SUITE)
    output = run(environment / "bin/python", "-m", "pytest", "--gradsan", folder / "test_suite.py")
    assert "1 passed, 1 xfailed" in output
    line = f'PYTHONPATH={ROOT}/tests/scripts/launched exec "$0" -m tiny'
    run(environment / "bin/gradsan", "run", "sh", "-c", line, environment / "bin/python")


@pytest.mark.parametrize("kind", ["wheel", *long("sdist", "git")])
def test_pip_install(cli, tmp_path, kind):
    pytest.importorskip("build")
    programs = tmp_path / "an env/bin"
    venv.create(programs.parent, with_pip=True, symlinks=True)
    # The wheel is the optimised build. The other two only have to show that nothing is missing.
    install = [programs / "python", "-m", "pip", "install", source(kind, tmp_path / "dist")]
    without_compiler = {"PATH": str(programs), "CC": "false", "CXX": "false"}
    run(
        *install, **(without_compiler if kind == "wheel" else {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"})
    )
    assert run(programs / "python", "-m", "gradsan", "--version").startswith("gradsan ")

    def gradsan(*words, **variables):
        variables = {"PYTHONPATH": None, **variables}
        return cli(*words, executable=programs / "gradsan", cwd=tmp_path, env=variables)

    np.save(tmp_path / "a.npy", np.arange(8.0))
    np.save(tmp_path / "b.npy", -np.arange(8.0))
    assert gradsan("diff", "a.npy", "a.npy").report["verdict"] == "pass"
    assert gradsan("diff", "a.npy", "b.npy").report["verdict"] == "fault"

    (tmp_path / "case.py").write_text(CASE)
    alone = gradsan("check", "case.py", GRADSAN_PYTHON=None)
    assert f"PyTorch is not installed for {programs}" in alone.stderr

    shutil.copy(ROOT / "examples/accumulate.py", tmp_path)
    (programs / "sh").symlink_to(shutil.which("sh"))
    bare = without_compiler if kind == "wheel" else {}
    watched = gradsan("run", "accumulate.py", "1", **bare)
    assert (watched.status, watched.report["verdict"]) == (0, "pass"), watched.stderr
    sides = (shlex.join([sys.executable, "accumulate.py", count]) for count in "14")
    compared = gradsan("compare", "--steps", "2", *sides, **bare)
    assert (compared.status, compared.report["verdict"]) == (1, "fault"), compared.stderr
    if kind == "wheel":
        borrowing = gradsan("check", "case.py", "--device", "cpu")
        assert (borrowing.status, borrowing.report["verdict"]) == (0, "pass"), borrowing.stderr
        check_entry_points(programs.parent, tmp_path)


def test_cmake_install_serves_the_c_example(cli, tmp_path):
    prefix, built, example = tmp_path / "a prefix", tmp_path / "built", tmp_path / "example"
    run("cmake", "-S", ROOT, "-B", built, "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_INSTALL_LIBDIR=lib")
    run("cmake", "--build", built)
    run("cmake", "--install", built, "--prefix", prefix)
    shutil.rmtree(built)

    run("cmake", "-S", ROOT / "examples/c", "-B", example, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", example)
    verdicts = run(example / "judge")
    assert "plain: pass" in verdicts
    assert "blocked: fault" in verdicts

    refusal = cli("check", __file__, executable=prefix / "bin/gradsan")
    assert refusal.status == 2
    assert "Install gradsan with pip" in refusal.stderr

    if not shutil.which("pkg-config"):
        pytest.skip("pkg-config is not installed")
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "gradsan", **search))
    run("cc", ROOT / "examples/c/judge.c", *flags, f"-Wl,-rpath,{prefix}/lib", "-o", example / "cc")
    assert run(example / "cc") == verdicts
