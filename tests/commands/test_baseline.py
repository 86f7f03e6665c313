"""`--baseline` on `run`, `check` and `report`. tests/c/test_accept.c has the rules of matching."""

import json
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from sample_reports import FOLDER

KNOWN = """
import sys, torch
from functorch.compile import nop
from torch._dynamo.backends.common import aot_autograd

wrong = {torch.ops.aten.tanh_backward.default: lambda up, y: up}
backend = aot_autograd(fw_compiler=nop, decompositions=wrong)
weight = torch.linspace(1, 2, 8, requires_grad=True)
torch.compile(lambda weight: weight.tanh().sum(), backend=backend)(weight).backward()
"""
NEW = "torch.compile(lambda weight: 2 * weight.tanh().sum(), backend=backend)(weight).backward()\n"


@pytest.mark.slow
def test_a_known_fault_fails_nothing_and_a_new_one_does(cli, tmp_path):
    def run(name, source, *flags):
        (tmp_path / name).mkdir()
        (tmp_path / name / "train.py").write_text(source + "print('ended')")
        return cli("run", "--json", "../" + name + ".json", *flags, "train.py", cwd=tmp_path / name)

    assert run("old", KNOWN).status == 1
    flags = ["--baseline", "../old.json", "--halt", "--dump=fault", "--junit=run.xml", "--strict"]
    moved = run("moved", "\n\n" + KNOWN, *flags)
    assert (moved.status, moved.stdout, moved.report["verdict"]) == (0, "ended\n", "fault")
    assert " ".join(moved.stderr.split()).count("train.py:11 (accepted)") == 2
    assert not (tmp_path / "moved/fault").exists()
    assert ElementTree.parse(tmp_path / "moved/run.xml").getroot().get("failures") == "0"

    more = run("more", KNOWN + NEW, *flags)
    assert (more.status, more.stdout) == (1, "")
    assert [(one["line"], one["accepted"]) for one in more.report["findings"]] == [
        (10, False),
        (9, True),
    ]
    assert (tmp_path / "more/fault/case.py").exists()

    again = cli("report", "moved.json", "--baseline", "more.json", cwd=tmp_path)
    assert (again.status, [one["line"] for one in again.report["gone"]]) == (0, [10])
    assert "no longer found" in again.stdout


SPREADING = """
import sys, torch
from torch._dynamo.backends.common import aot_autograd

def spoiled(graph, _):
    return lambda *args: [2 * one if at < wrong else one for at, one in enumerate(graph(*args))]

backend = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=spoiled)
step = torch.compile(lambda first, second: (first * second).sum(), backend=backend)
for wrong in range(1, int(sys.argv[1]) + 1):
    step(*(torch.ones(4, requires_grad=True) for _ in range(2))).backward()
print("ended")
"""


@pytest.mark.slow
def test_a_known_fault_that_spreads_halts_the_job(cli, tmp_path):
    (tmp_path / "train.py").write_text(SPREADING)
    assert cli("run", "--json=old.json", "train.py", 1, cwd=tmp_path).status == 1
    result = cli(
        "run", "--baseline=old.json", "--halt", "--dump=fault", "train.py", 2, cwd=tmp_path
    )
    assert (result.status, result.stdout) == (1, ""), result.stderr
    assert "(accepted)" in result.stderr and (tmp_path / "fault/case.py").exists()


GROWING = """
import sys, torch
from torch._dynamo.backends.common import aot_autograd

def spoiled(graph, _):
    return lambda *args: [float(factor) * one for one in graph(*args)]

backend = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=spoiled)
step = torch.compile(lambda weight: weight.tanh().sum(), backend=backend)
for factor in sys.argv[1:]:
    step(torch.ones(4, requires_grad=True)).backward()
    print(factor)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("worse", "note"),
    [("nan", "NaN"), pytest.param("-1", "much larger", marks=pytest.mark.exhaustive)],
)
def test_a_known_fault_that_gets_much_worse_halts_the_job(cli, tmp_path, known_error, worse, note):
    (tmp_path / "train.py").write_text(GROWING)
    flags = ["--baseline", known_error, "--halt", "--every=1"]
    result = cli("run", *flags, "train.py", 1.03, 1.06, worse, cwd=tmp_path)
    assert (result.status, result.stdout.split()) == (1, ["1.03", "1.06"]), result.stderr
    assert any(note in one for one in result.report["notes"])


@pytest.fixture(scope="module")
def known_error(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    (folder / "train.py").write_text(GROWING)
    assert cli("run", "--json=old.json", "train.py", 1.02, cwd=folder).status == 1
    return folder / "old.json"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_check_accepts_its_own_report(cli, tmp_path):
    words = ["check", ROOT / "examples/mixture.py", "--device", "cpu"]
    first = cli(*words, "--json", "old.json", cwd=tmp_path)
    assert first.status == 1 and "--explain --device cpu" in first.stdout
    result = cli(*words, "--baseline", "old.json", cwd=tmp_path)
    assert result.status == 0 and "0 new, 1 accepted" in result.stdout


def test_a_report_of_the_first_release_is_a_baseline(cli, tmp_path):
    text = json.dumps(json.loads((FOLDER / "check.json").read_text()), indent=1)
    (tmp_path / "old.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert cli("report", FOLDER / "check.json", "--baseline", tmp_path / "old.json").status == 0


@pytest.mark.parametrize("path", [FOLDER / "audit.json", ROOT / "README.md", ROOT / "absent"])
def test_a_bad_baseline_is_refused_before_the_job_starts(cli, path):
    result = cli("run", "--baseline", path, "echo", "started")
    assert (result.status, result.stdout) == (2, "") and path.name in result.stderr
