"""Annotations and the step's summary, under GitHub Actions."""

import html
import json
import os
import re
import shlex
import subprocess
from urllib.parse import unquote

import pytest
from conftest import commands_in
from sample_reports import COMMANDS, sample, with_prefix

from gradsan.core.native import EXECUTABLE

FINDING = sample("check")["findings"][0]
ODD = "\n::error::a ##[error]b %0A,c=d\r</pre><img src=x>\n\n# [e](f) ``` @g "


@pytest.fixture
def show(tmp_path, actions):
    def run(report, *flags):
        (tmp_path / "in.json").write_text(json.dumps(report))
        command = [EXECUTABLE, "report", "in.json", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return run


def annotations(log):
    found = [re.fullmatch(r"::(\w+) (.*?)::(.*)", line).groups() for line in commands_in(log)]
    return [
        {"level": level, "text": unquote(text)}
        | {name: unquote(value) for name, value in (p.split("=", 1) for p in named.split(","))}
        for level, named, text in found
    ]


def test_a_finding_is_an_annotation_at_its_line(show, actions, tmp_path):
    findings = [
        FINDING | {"file": str(tmp_path / "src/a, b:%.py")},
        FINDING | {"file": f"{tmp_path}-other/library.py", "verdict": "warn"},
        FINDING | {"file": "model.py", "accepted": True},
    ]
    actions.write_text("An earlier line")
    result = show(sample("check", findings=findings + findings))
    found = {one["level"]: one for one in annotations(result.stderr)}
    assert result.returncode == 1 and len(commands_in(result.stdout + result.stderr)) == 3
    assert (found["error"]["file"], found["error"]["line"]) == ("src/a, b:%.py", "41")
    assert found["error"]["title"] == "gradsan: Split rounding"
    assert "from 37 % to 0.2 %" in found["error"]["text"]
    assert "file" not in found["warning"] and "library.py:41" in found["warning"]["text"]
    assert found["notice"]["file"] == "model.py"
    assert actions.read_text().startswith("An earlier line\n\n### gradsan: FAULT\n")
    assert "Inductor's code generation" in html.unescape(actions.read_text())


def test_the_summary_says_that_all_findings_are_known(show, actions):
    show(sample("check", findings=[FINDING | {"accepted": True}]))
    assert "### gradsan: FAULT, but the baseline accepts every finding\n" in actions.read_text()


def test_elsewhere_there_is_neither(show, actions, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert show(sample("check")).stderr == "" and not actions.exists()


def test_json_on_stdout_stays_json(show):
    done = show(sample("check"), "--json", "/dev/stdout")
    assert json.loads(done.stdout)["verdict"] == "fault" and len(annotations(done.stderr)) == 1


@pytest.mark.parametrize("prefix", [ODD, "::error::a ", "\u00a0::error::a "])
@pytest.mark.parametrize("command", COMMANDS)
def test_users_text_stays_text(show, actions, command, prefix):
    report = with_prefix(sample(command), prefix)
    result = show(report)
    assert commands_in(result.stdout) == []
    titles = [one["title"] for one in annotations(result.stderr)]
    assert len(titles) == len(report["findings"])
    assert all(title.startswith("gradsan: ") for title in titles)
    assert re.fullmatch(
        r"\s*### gradsan: [A-Z]+\s*<pre>[^<]*</pre>\n(<!--.*)?\s*", actions.read_text()
    )


def test_an_error_starts_no_command_and_a_next_step_can_still_be_pasted(cli, show):
    assert commands_in(cli("report", "a\n::error::b ##[error]c").stderr) == []
    pasted = show(sample("check", subject="a##[b].py")).stdout.split("Next: ")[1]
    echo = subprocess.run(["bash", "-c", f"echo {pasted}"], capture_output=True, text=True)
    assert "##[" not in pasted and shlex.split(echo.stdout)[-1] == "a##[b].py"


def test_secrets_are_masked(show, actions):
    token = "hf_" + "aB3dE6gH9" * 4
    finding = FINDING | {"source": f'load(token="{token}")'}
    told = show(sample("check", findings=[finding])).stderr + actions.read_text()
    assert token not in told and told.count("load(token=") == 2


def test_the_summary_stays_within_its_limit(show, actions):
    show(sample("check", notes=["word " * 100_000]))
    assert actions.stat().st_size < 40_000 and "The rest is in" in actions.read_text()
    os.truncate(actions, 2**20 - 100)
    result = show(sample("check"))
    assert actions.stat().st_size == 2**20 - 100 and "limit of 1 MiB" in result.stderr


def test_a_summary_that_cannot_be_written_changes_no_verdict(show, actions):
    actions.mkdir()
    result = show(sample("check", verdict="warn"))
    assert result.returncode == 0 and "cannot add the report" in result.stderr
    assert len(annotations(result.stderr)) == 1


def test_ranks_that_found_the_same_say_it_once(show, actions):
    moved = [sample("run")["findings"][0] | {"line": 7}]
    ranks = [sample("run", rank=0), sample("run", rank=1), sample("run", rank=2, findings=moved)]
    assert [len(annotations(show(one).stderr)) for one in ranks] == [1, 0, 1]
    assert actions.read_text().count("### gradsan") == 2
