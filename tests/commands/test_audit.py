"""`gradsan audit`, on the shipped catalogue and on one whose cases misbehave."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from conftest import ROOT
from processes import state, wait_until

from gradsan.core.native import EXECUTABLE
from gradsan.reports import catalogue

pytestmark = pytest.mark.slow

HEALTHY = """
import os, signal, subprocess, tempfile, time, torch

COMPILE = {"backend": "aot_eager"}
assert not hasattr(torch, "left_by_another_case")
torch.left_by_another_case = True

def case(device):
    return torch.nn.Linear(4, 3).to(device), (torch.randn(2, 4, device=device),)
"""
CASES = {
    "healthy": HEALTHY,
    "crashes": HEALTHY + "COMPILE['backend'] = lambda *_: os.kill(os.getpid(), signal.SIGKILL)",
    "healthy_again": HEALTHY,
    "raises": "raise ValueError('no luck')",
    "too_new": HEALTHY,
    "hangs": HEALTHY
    + "tempfile.mkdtemp(prefix='gradsan-')\n"
    + 'ids = f\'{os.getpid()} {subprocess.Popen(["sleep", "600"]).pid}\'\n'
    + "os.symlink(ids, os.environ['IDS'])\n"
    + "time.sleep(600)",
}


def statuses(report):
    return {row["id"]: row["status"] for row in report["audit"]}


def only(*names):
    return [word for name in names for word in ("--only", name)]


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    """That of a copy of the package, whose catalogue is CASES."""
    package = tmp_path_factory.mktemp("site") / "gradsan"
    shutil.copytree(EXECUTABLE.parent, package)
    records = [catalogue.entries()[0] | {"id": name, "devices": ["cpu"]} for name in CASES]
    records[list(CASES).index("too_new")]["needs"] = ["torch:no_such_feature"]
    (package / "catalogue/catalogue.json").write_text(json.dumps(records))
    for name, source in CASES.items():
        (package / f"catalogue/{name}.py").write_text(source)
    return package / "gradsan"


def test_only_a_fault_that_the_baseline_lacks_fails(cli, tmp_path):
    old, new, gpu = "conv_log_softmax_by_hand", "cast_round_trip_elided", "conv_layer_norm"
    rows = [{"id": old, "status": "present"}, {"id": new, "status": "absent"}]
    baseline = tmp_path / "old.json"
    stored = json.loads((ROOT / "tests/data/schema1/audit.json").read_bytes())
    baseline.write_text(json.dumps(stored | {"audit": rows}))
    flags = ["--device", "cpu", "--jobs", 1, "--baseline", baseline]
    result = cli("audit", *only(old, new, gpu), *flags, env={"OFFSET": 0})
    assert statuses(result.report) == {old: "present", new: "present", gpu: "not-applicable"}
    assert [row["id"] for row in result.report["audit"] if row["new"]] == [new]
    assert result.status == 1
    assert "2 of 2 known faults are present, 1 new" in result.stdout


@pytest.mark.real_process
@pytest.mark.long
def test_no_case_disturbs_another(cli, executable):
    names = only(*(name for name in CASES if name != "hangs"))
    result = cli("audit", *names, "--device", "cpu", "--jobs", 2, executable=executable)
    assert statuses(result.report) == {
        "healthy": "absent",
        "crashes": "inconclusive",
        "healthy_again": "absent",
        "raises": "inconclusive",
        "too_new": "not-applicable",
    }
    reasons = {row["id"]: row["reason"] for row in result.report["audit"]}
    assert "while compiling" in reasons["crashes"]
    assert "no luck" in reasons["raises"]
    assert result.status == 3


@pytest.mark.real_process
@pytest.mark.long
def test_an_interrupted_audit_keeps_its_results_and_leaves_nothing(executable, tmp_path):
    ids, saved = tmp_path / "ids", tmp_path / "audit.json"
    flags = ["--device", "cpu", "--jobs", "1", "--json", saved]
    with subprocess.Popen(
        [executable, "audit", *only("healthy", "hangs"), *flags],
        env=os.environ | {"GRADSAN_PYTHON": sys.executable, "TMPDIR": tmp_path, "IDS": ids},
    ) as process:
        try:
            wait_until(ids.is_symlink)
        finally:
            process.terminate()
    assert process.returncode == -signal.SIGTERM
    wait_until(lambda: [state(each) for each in os.readlink(ids).split()] == ["Z", "Z"])
    report = json.loads(saved.read_text())
    assert statuses(report) == {"healthy": "absent", "hangs": "inconclusive"}
    assert (report["verdict"], report["complete"]) == ("inconclusive", False)
    assert not list(tmp_path.glob("gradsan-*"))


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--only", "conv_layernorm"], "Did you mean conv_layer_norm?"),
        (["--baseline", ROOT / "tests/data/schema1/check.json"], "not an audit"),
        (["--baseline", ROOT / "LICENSE"], "LICENSE"),
        (["--device", "cuda:99"], "no such CUDA GPU"),
    ],
)
def test_bad_input_is_refused_before_any_case_runs(cli, flags, complaint):
    result = cli("audit", *flags)
    assert (result.status, result.report) == (2, None)
    assert complaint in result.stderr


@pytest.mark.long
def test_the_sweep_finds_split_rounding_at_large_offsets_only():
    from gradsan.commands.tasks.sweep import sweep

    split = list(sweep("mixture", "log_softmax_by_hand", "cpu", 0))
    assert (split[0]["verdict"], split[-1]["verdict"]) == ("pass", "fault")
    assert split[-1]["error"] > 10 * split[-1]["floor"]
    assert {cell["verdict"] for cell in sweep("linear", "softmax", "cpu", 0)} == {"pass"}


def test_a_finding_links_to_the_entries_with_its_mechanism():
    findings = [{"mechanism": "split-rounding"}, {"mechanism": None}]
    catalogue.link_known_faults({"findings": findings})
    assert findings[0]["known"]
    for link in findings[0]["known"]:
        entry = catalogue.entry(link["id"])
        assert (entry["mechanism"], entry["urls"][0]) == ("split-rounding", link["url"])
    assert "known" not in findings[1]


@pytest.mark.real_process
def test_the_table_script_enters_reports_and_the_docs_hold_its_table(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    script = [sys.executable, "-m", "bench", "catalogue_table"]
    table = subprocess.check_output(script, encoding="utf-8")
    assert table in (ROOT / "docs/reference/catalogue.md").read_text(encoding="utf-8")

    copy = shutil.copy(catalogue.FOLDER / "catalogue.json", tmp_path)
    subprocess.check_output([*script, "--catalogue", copy, ROOT / "tests/data/schema1/audit.json"])
    with open(copy, encoding="utf-8") as file:
        measured = {record["id"]: record["measured"] for record in json.load(file)}
    run = {"torch": "2.11.0", "device": "cuda"}
    assert run | {"present": False} in measured["slice_scatter_sum_zero_grad"]
    assert measured["conv_log_softmax"].count(run | {"present": True}) == 1
