"""Outputs replace only what gradsan wrote, and an older report never stands for a later run."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import ROOT, read_report
from test_cli import NO_PYTHON, save_report

from gradsan.reports.report import Report

DATA = ROOT / "tests/data"
FILES = ["--json", "r.json", "--html=r.html", "--junit", "r.xml"]
FINDING = {"verdict": "warn", "check": "eager", "tensor": "w", "confirmed": False, "file": "m.py"}
FINDING |= dict.fromkeys(("stage", "mechanism", "line", "step", "rank"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", ["--json", "--html", "--junit"])
@pytest.mark.parametrize(
    "text",
    [
        "import torch",
        '{"verdict": "pass"}',
        "<!DOCTYPE html>\n<p>Mine",
        '<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="pytest"/>',
        "PASS  all my own checks",
    ],
)
def test_a_users_file_is_refused_before_the_job_starts(cli, tmp_path, flag, text):
    (tmp_path / "mine").write_text(text)
    result = cli("run", flag, "mine", "touch", "started", cwd=tmp_path)
    assert result.status == 2 and "will not replace mine: it is not a report" in result.stderr
    assert contents(tmp_path) == {tmp_path / "mine": text.encode()}


@pytest.mark.parametrize(
    "old", [DATA / "first_release.json", *DATA.glob("schema1/*.json")], ids=lambda path: path.stem
)
def test_any_report_is_replaced_and_keeps_its_mode(cli, tmp_path, old):
    assert cli("report", old, *FILES, cwd=tmp_path).status != 2
    shutil.copyfile(old, tmp_path / "r.json")
    (tmp_path / "r.json").chmod(0o600)
    assert cli("run", *FILES, "true", cwd=tmp_path).status == 3
    assert all(
        b"gradsan run true" in (tmp_path / name).read_bytes() for name in ("r.html", "r.xml")
    )
    assert (tmp_path / "r.json").stat().st_mode & 0o777 == 0o600


def test_what_the_job_wrote_there_meanwhile_is_kept(cli, tmp_path):
    result = cli("run", "--json", "r.json", "sh", "-c", "echo 0.93 >r.json", cwd=tmp_path)
    assert result.status == 2 and "will not replace" in result.stderr
    assert (tmp_path / "r.json").read_text() == "0.93\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("check", "absent.py"),
        ("check --explian", "case.py"),
        ("chekc", "case.py"),
        ("check case.py", "--seed"),
        ("check", "case.py"),
        ("run --cure none", "true"),
    ],
)
def test_an_older_report_stops_passing_and_keeps_its_findings(cli, tmp_path, before, after):
    (tmp_path / "case.py").touch()
    old = save_report(tmp_path / "old.json", "warn", findings=[FINDING], command="check")
    assert cli("report", old, *FILES, cwd=tmp_path).status == 0
    assert cli(*before.split(), *FILES, after, cwd=tmp_path, env=NO_PYTHON).status == 2
    report = read_report(tmp_path / "r.json")
    assert (report["verdict"], report["findings"]) == ("inconclusive", [FINDING])
    assert "stale" in report["reason"]
    assert "<title>INCONCLUSIVE" in (tmp_path / "r.html").read_text()
    junit = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert junit.get("errors") == "1" and "m.py" in junit.find(".//error").text
    assert cli("report", old, *FILES, cwd=tmp_path).status == 0


def test_it_has_stopped_passing_when_the_command_is_killed(cli, tmp_path):
    save_report(tmp_path / "r.json", "pass")
    (tmp_path / "case.py").touch()
    (python := tmp_path / "python").write_text("#!/bin/sh\nkill -9 $PPID\n")
    python.chmod(0o755)
    result = cli("check", "case.py", "--json", "r.json", cwd=tmp_path, python=python)
    assert (result.status, result.report["verdict"]) == (-9, "inconclusive")


@pytest.mark.parametrize(
    "words",
    [
        "run --baseline r.json --json ./r.json true",
        "run --basline=r.json --json r.json true",
        "report r.json --json r.json",
        "run --baseline r.rank0.json --json r.rank0.json true",
        "run --hlat train.py --json r.json",
    ],
)
def test_an_input_is_never_marked(cli, tmp_path, words):
    for name in ("r.json", "r.rank0.json"):
        save_report(tmp_path / name, "pass")
    before = contents(tmp_path)
    assert cli(*words.split(), cwd=tmp_path).status == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("variables", "passing"), [({}, []), ({"RANK": 1, "WORLD_SIZE": 2}, ["r.rank0.json"])]
)
def test_older_ranks_stop_passing_but_not_the_jobs_other_ranks(cli, tmp_path, variables, passing):
    names = ["r.json", "r.rank0.json", "r.rank1.json", "r.rank7.json"]
    for name in names:
        save_report(tmp_path / name, "pass")
    assert cli("run", "--json", "r.json", "absent.py", cwd=tmp_path, env=variables).status == 2
    assert [name for name in names if read_report(tmp_path / name)["verdict"] == "pass"] == passing


def test_the_missing_ranks_do_not_bring_a_stale_pass_back(cli, tmp_path):
    first, second = (
        save_report(tmp_path / f"{rank}.json", "pass", command="run", rank=rank, world_size=2)
        for rank in range(2)
    )
    assert cli("report", first, "--json", "r.json", cwd=tmp_path).status == 3
    assert cli("report", "r.json", second, cwd=tmp_path).status == 0
    cli("report", "absent.json", "--json", "r.json", cwd=tmp_path)
    assert cli("report", "r.json", second, cwd=tmp_path).status == 3


@pytest.mark.parametrize(
    ("words", "name", "variables"),
    [
        ("run --json out/r.json true", "r.rank1.json", {"RANK": 1, "WORLD_SIZE": 2}),
        ("run --dump out true", "case.py", {}),
        ("run --dump out true", "case.safetensors", {}),
        ("run --dump out true", "rank3/case.py", {}),
        ("run --dump out true", "rank1/repro_tensors.pt", {"RANK": 1, "WORLD_SIZE": 2}),
        ("repro case.py -o out", "issue.md", {}),
        ("repro case.py -o out", "test_regression.py", {}),
    ],
)
def test_a_users_file_in_a_folder_is_refused(cli, tmp_path, words, name, variables):
    (tmp_path / "case.py").touch()
    (mine := tmp_path / "out" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    result = cli(*words.split(), cwd=tmp_path, env=variables)
    assert result.status == 2 and f"out/{name}: " in result.stderr
    assert mine.read_text() == "mine"


def test_an_earlier_releases_dump_is_gradsans_unless_it_is_the_input(cli, tmp_path):
    shutil.copytree(DATA / "dump", tmp_path / "out")
    assert cli("run", "--dump", "out", "true", cwd=tmp_path).status == 3
    assert "input" in cli("run", "--dump", "out", "out/case.py", cwd=tmp_path).stderr


@pytest.mark.parametrize("name", ["r.json", "r.html", "r.xml", "r.txt"])
def test_save_replaces_only_a_report(tmp_path, name):
    report = Report._from_dict(json.loads((DATA / "first_release.json").read_bytes()))
    report.save(path := tmp_path / name)
    report.save(path)
    path.write_text("mine")
    with pytest.raises(OSError, match="not a report"):
        report.save(path)
    assert path.read_text() == "mine"


def test_pytest_keeps_the_same_rules(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "pytest", "-p", "gradsan._pytest_plugin", *words]
        variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    (tmp_path / "test_mine.py").write_text("mine = 1")
    assert "will not replace" in run("--gradsan-json", "test_mine.py").stderr
    assert (tmp_path / "test_mine.py").read_text() == "mine = 1"
    old = save_report(tmp_path / "r.json", "pass")
    assert run("--gradsan-json=r.json", "--gradsan-basline=r.json").returncode == 4
    assert read_report(old)["verdict"] == "pass"
    assert run("--gradsan-json=r.json", "--no-such-flag").returncode == 4
    assert read_report(old)["verdict"] == "inconclusive"


@pytest.mark.slow
def test_a_watch_trains_on_and_leaves_the_users_tensors(tmp_path, capfd, fresh_compiler):
    import torch

    import gradsan

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sin())
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    (tmp_path / "repro_tensors.pt").write_text("mine")
    with gradsan.watch(dump=tmp_path, kernels=True) as watch:
        assert "will not replace" in capfd.readouterr().err
        Doubled.apply(torch.randn(8, requires_grad=True)).sum().backward()
    assert watch.report.verdict == "fault"
    assert "will not replace" in " ".join(watch.report.notes)
    assert contents(tmp_path) == {tmp_path / "repro_tensors.pt": b"mine"}
