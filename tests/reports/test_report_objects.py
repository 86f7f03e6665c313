"""The Python view of a report."""

import dataclasses
import html
import json
import math
import os
import pickle
import re
import subprocess
import sys

import pytest
from sample_reports import MARKUP, sample

from gradsan.core.native import EXECUTABLE
from gradsan.reports.report import Check, Finding, Hazard, Report, TensorResult


@pytest.fixture
def report():
    return Report._from_dict(sample("check"))


def test_entries_are_typed(report):
    assert (report.verdict, report.reason, report.environment["device"]) == ("fault", None, "cuda")
    assert [check.name for check in report.checks if not check.ran] == ["trace"]
    assert (report.tensors[3].error, report.tensors[3].step) == (0.37, None)
    assert report.findings[0].tensors == ("head.conv.weight", "head.conv.bias")
    assert report.findings[0].path[2]["pass"] == "backward"
    assert [hazard.notable for hazard in report.hazards] == [True, False]
    assert report.notes == tuple(sample("check")["notes"])
    assert len({*report.findings, *report.hazards, *report.tensors}) == 8


@pytest.mark.parametrize("kind", [Check, TensorResult, Finding, Hazard])
def test_every_key_of_the_schema_is_a_field(kind):
    schema = json.loads(EXECUTABLE.with_name("report.schema.json").read_text())
    keys = set(schema["$defs"][kind.__name__.lower().removesuffix("result")]["properties"]) - {
        "subject"
    }
    assert {field.name for field in dataclasses.fields(kind) if field.repr} == keys


def test_it_is_read_only(report):
    with pytest.raises(AttributeError):
        report.verdict = "pass"
    with pytest.raises(AttributeError):
        report.findings[0].line = 1
    with pytest.raises(TypeError):
        report.environment["device"] = "cpu"
    report.to_dict()["findings"].clear()
    assert report.to_dict() == json.loads(report.to_json()) == sample("check")


def test_it_crosses_processes(report):
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()
    assert pickle.loads(pickle.dumps(report.findings)) == report.findings


def test_numbers_that_are_not_finite_become_none():
    data = sample("check")
    data["tensors"][0]["error"] = math.inf
    assert Report._from_dict(data).tensors[0].error is None


def test_a_finding_or_hazard_prints_as_in_the_report(report):
    assert str(report.findings[0]).startswith("Split rounding at model.py:41")
    assert str(report.hazards[0]).startswith("Hazard: ")
    assert str(report.findings[0]) in str(report) and str(report.hazards[0]) in str(report)


def test_the_extension_chooses_the_format(report, tmp_path):
    for name, start in {"é.json": "{", "a.HTML": "<!DOC", "a.xml": "<?xml", "a.txt": "FA"}.items():
        report.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    with pytest.raises(ValueError, match=r"\.json"):
        report.save(tmp_path / "report.pdf")
    with pytest.raises(OSError, match="absent"):
        report.save(tmp_path / "absent" / "report.json")


def test_a_notebook_gets_the_page_inside_a_frame():
    markup = Report._from_dict(sample("check", subject=f'"{MARKUP}'))._repr_html_()
    page = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', markup)[1]
    assert html.unescape(page).startswith("<!DOCTYPE html>")


@pytest.mark.real_process
def test_it_does_not_import_torch():
    code = "import sys, gradsan.reports.report; print('torch' in sys.modules)"
    env = {**os.environ, "PYTHONPATH": str(EXECUTABLE.parent.parent)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env).strip() == b"False"
