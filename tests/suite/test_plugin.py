"""`pytest --gradsan`."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import ROOT, read_report

SUITE = """
import pytest
from test_watch import model, saboteur, train

shared = model(saboteur(5))

def test_healthy():
    train(shared, 5)

def test_faulty():
    train(shared, 1)

@pytest.mark.no_gradsan
def test_excused():
    train(shared, 1)

@pytest.mark.xfail(strict=True)
def test_expected():
    train(shared, 1)

def test_compiles_nothing():
    pass
"""
KNOWN = """
import tiny, torch

def test_healthy():
    tiny.train()

def test_known():
    tiny.train(True)
"""
NEW = """    backend = tiny.aot_autograd(fw_compiler=tiny.nop, decompositions=tiny.WRONG)
    step = torch.compile(lambda w: w.tanh().mean(), backend=backend)
    step(torch.ones(3, requires_grad=True)).backward()
"""


def run_pytest(folder, suite, *flags):
    (folder / "test_suite.py").write_text(suite)
    paths = ("python", "tests", "tests/api", "tests/scripts/launched")
    variables = {
        "PYTHONPATH": os.pathsep.join(str(ROOT / path) for path in paths),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    plugins = ["-p", "gradsan._pytest_plugin", "-p", "xdist.plugin"]
    command = [sys.executable, "-m", "pytest", *plugins, "-q", "--junitxml=out.xml", *flags]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def properties(folder):
    found = ElementTree.parse(folder / "out.xml").iter("property")
    return [one.get("value") for one in found if one.get("name") == "gradsan"]


@pytest.mark.slow
def test_it_fails_the_tests_with_a_fault(tmp_path, actions):
    done = run_pytest(tmp_path, SUITE, "--gradsan")
    assert "\n::error " in done.stderr and "### gradsan: FAULT" in actions.read_text()
    assert "1 failed, 3 passed, 1 xfailed" in done.stdout, done.stdout
    assert "FAILED test_suite.py::test_faulty" in done.stdout and "0.weight" in done.stdout
    headline, *states = properties(tmp_path)
    assert "checked 3 of 5 tests (1 exempt, 2 fault, 1 nothing checked, 1 pass)" in headline
    assert headline in done.stdout
    assert states == ["pass", "fault", "exempt", "fault", "nothing checked"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_baseline_under_xdist(tmp_path):
    assert run_pytest(tmp_path, KNOWN, "-n2", "--gradsan-json=old.json").returncode == 1
    assert read_report(tmp_path / "old.json")["coverage"]["judged"] == 2
    done = run_pytest(tmp_path, KNOWN, "-n2", "--gradsan-strict", "--gradsan-baseline=old.json")
    assert done.returncode == 0 and "(accepted), in test_suite.py::test_known" in done.stdout
    assert sorted(properties(tmp_path)[1:]) == ["accepted", "pass"]
    expected = KNOWN.replace("def test_known", "import pytest\n@pytest.mark.xfail\ndef test_known")
    done = run_pytest(tmp_path, expected + NEW, "--gradsan-baseline=old.json")
    assert (done.returncode, "1 passed, 1 xfailed" in done.stdout) == (1, True), done.stdout
    done = run_pytest(tmp_path, KNOWN.replace("True", ""), "--gradsan-baseline=old.json")
    assert done.returncode == 0 and "no longer found" in done.stdout


@pytest.mark.parametrize(("flag", "status"), [("--gradsan", 0), ("--gradsan-strict", 1)])
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_run_that_checked_nothing_says_so(tmp_path, actions, flag, status, workers):
    done = run_pytest(tmp_path, "def test_plain(): pass", flag, workers)
    assert done.returncode == status and "NOTHING WAS CHECKED" in done.stdout, done.stdout
    assert "NOTHING WAS CHECKED" in properties(tmp_path)[0]
    assert actions.read_text().count("### gradsan: INCONCLUSIVE") == 1


@pytest.mark.parametrize("flag", ["--gradsan-baseline=absent/a", "--gradsan-json=absent/a"])
def test_a_bad_path_is_bad_usage(tmp_path, flag):
    done = run_pytest(tmp_path, "", flag)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "absent/a" in done.stderr


@pytest.mark.real_process
def test_it_does_nothing_unless_asked(tmp_path):
    suite = (
        "import sys\n"
        "def test_untouched():\n"
        "    assert 'torch' not in sys.modules\n"
        "    assert 'gradsan' not in repr(sys.meta_path)\n"
    )
    assert run_pytest(tmp_path, suite).returncode == 0


KERNEL = """
import torch

class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].cos().abs()

def test_sine():
    Sine.apply(torch.linspace(0, 3, 16, requires_grad=True)).sum().backward()
"""


SUBTESTS = """
import unittest

def test_whole(subtests):
    with subtests.test("wrong"):
        wrong()
    with subtests.test("innocent"):
        pass

class Case(unittest.TestCase):
    def test_unit(self):
        with self.subTest("wrong"):
            wrong()
        with self.subTest("innocent"):
            pass

def test_frozen_and_then_trained(subtests):
    layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(2))
    optimizer = torch.optim.SGD(layers.parameters(), 0.1)
    for trained in (1, 2):
        with subtests.test(trained=trained):
            for _ in range(3):
                sum([layer(torch.ones(4)).sum() for layer in layers][:trained]).backward()
                optimizer.step()
                optimizer.zero_grad()
"""
ONLY_WARNS = """
import torch

def test_detached():
    layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(2))
    optimizer = torch.optim.SGD(layers.parameters(), 0.1)
    for _ in range(3):
        layers[1](layers[0](torch.ones(4)).detach()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="subtests came with pytest 9")
def test_a_fault_fails_its_test_and_no_subtest(tmp_path):
    suite = KERNEL.replace("test_sine", "wrong") + SUBTESTS
    done = run_pytest(tmp_path, suite, "--gradsan-kernels", "--gradsan-json=r.json")
    assert done.returncode == 1 and "2 failed, 1 passed, 6 subtests passed" in done.stdout
    assert "of 3 tests (2 fault, " in done.stdout and "warn" not in done.stdout, done.stdout
    assert "failed" not in (read_report(tmp_path / "r.json").get("doubt") or "")


@pytest.mark.slow
def test_a_warning_is_no_checked_gradient(tmp_path):
    done = run_pytest(tmp_path, ONLY_WARNS, "--gradsan-strict", "--gradsan-trust=sum")
    assert done.returncode == 1 and "NO GRADIENT WAS CHECKED" in done.stdout, done.stdout
    assert "1 passed" in done.stdout and "warn: no-gradient" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "flags", "status", "reason"),
    [
        ("pass", [], 0, None),
        ("raise KeyboardInterrupt", [], 2, "stopped before"),
        *(
            pytest.param(*row, marks=pytest.mark.exhaustive)
            for row in [
                ("raise MemoryError", [], 1, "1 test failed"),
                ("pytest.exit('enough', 0)", [], 0, "stopped before"),
                ("os._exit(9)", ["-n1"], 1, "stopped before"),
            ]
        ),
    ],
)
def test_only_a_run_that_ends_well_is_stored_as_a_pass(tmp_path, ending, flags, status, reason):
    suite = f"import os, pytest, tiny\ndef test_a(): tiny.train()\ndef test_b(): {ending}"
    done = run_pytest(tmp_path, suite, "--gradsan-strict", "--gradsan-json=r.json", *flags)
    report = read_report(tmp_path / "r.json")
    assert (done.returncode, report["coverage"]["judged"]) == (status, 1), done.stdout
    assert report["verdict"] == ("inconclusive" if reason else "pass")
    assert not reason or reason in report["reason"]


@pytest.mark.slow
def test_an_opaque_kernel_runs_again_only_when_asked(tmp_path):
    assert run_pytest(tmp_path, KERNEL, "--gradsan").returncode == 1
    assert run_pytest(tmp_path, KERNEL, "--gradsan-trust=Sine").returncode == 0
    opaque = KERNEL.replace("x.sin()", "torch.tensor(x.detach().sin().tolist())")
    assert run_pytest(tmp_path, opaque, "--gradsan").returncode == 0
    done = run_pytest(tmp_path, opaque, "--gradsan-kernels")
    assert done.returncode == 1 and "The backward of Sine" in done.stdout, done.stdout
