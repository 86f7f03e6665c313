"""The executable's habits, as far as they need no Python."""

import json
import os
import re
import shlex
import subprocess

import pytest
from conftest import COMMANDS, ROOT, on_terminal

from gradsan.core.native import EXECUTABLE

NO_PYTHON = {"GRADSAN_PYTHON": None, "PATH": ""}


def save_report(path, verdict, **more):
    lists = {"checks": [], "tensors": [], "findings": [], "hazards": []}
    environment = {"torch": None, "device": None}
    report = {"schema": 1, "verdict": verdict, "environment": environment, **lists, **more}
    path.write_text(json.dumps(report))
    return path


def test_version_is_the_header_s(cli):
    version = re.search(r'GRADSAN_VERSION "(.+)"', (ROOT / "include/gradsan.h").read_text())[1]
    result = cli("--version")
    assert (result.status, result.stdout) == (0, f"gradsan {version}\n")


def test_help_lists_every_command_and_is_an_error_unless_asked_for(cli):
    asked, bare = cli("--help"), cli()
    assert set(re.findall(r"^  (\w+)  ", asked.stdout, re.MULTILINE)) == COMMANDS
    assert (asked.status, bare.status, bare.stdout, bare.stderr) == (0, 2, "", asked.stdout)


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_help_has_an_example_that_parses_and_fits_a_narrow_terminal(cli, command, tmp_path):
    wide = cli(command, "--help", env={"COLUMNS": 200}).stdout
    assert cli("help", command, env={"COLUMNS": 200}).stdout == wide
    example = shlex.split(wide.split("Example:\n")[1])
    assert example[:2] == ["gradsan", command]
    assert "--help`" not in cli(*example[1:], cwd=tmp_path, env=NO_PYTHON).stderr

    narrow = cli(command, "-h", env={"COLUMNS": 40}).stdout
    assert narrow.split() == wide.split()
    assert max(map(len, narrow.splitlines())) <= 40


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_the_reference_names_every_flag(cli, command):
    reference = (ROOT / "docs/reference/commands.md").read_text()
    assert f"`gradsan {command}" in reference
    for flag in re.findall(r"^  (?:-., )?(--[a-z-]+)", cli(command, "-h").stdout, re.MULTILINE):
        assert flag in reference


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("chekc case.py", "Did you mean `check`?"),
        ("conv", "Did you mean `converge`?"),
        ("model.py", "`gradsan check model.py`"),
        ("frobnicate", "'frobnicate' is not a command\n"),
        ("--strict check", "the command must come first"),
        ("check case.py --explian", "Did you mean --explain?"),
        ("check case.py -seed=1", "Did you mean --seed?"),
        ("check case.py --seeds 3", "check has no option --seeds"),
        ("check", "check needs CASE.py"),
        ("check case.py other.py", "unexpected argument 'other.py'"),
        ("check case.py --seed", "--seed needs a value"),
        ("check case.py --html --strict", "--html needs a value"),
        ("check case.py --seed=1.5", "--seed needs a whole number, not '1.5'"),
        ("check case.py --seed 99999999999999999999", "--seed needs a whole number"),
        ("check case.py --timeout nan", "--timeout needs a number of seconds"),
        ("check case.py --strict=no", "--strict takes no value"),
        ("converge case.py --steps 0", "above 0"),
        ("repro case.py", "repro needs --output DIR"),
        ("run --halt", "run needs SCRIPT.py or -m MODULE"),
        ("run --seed 1 case.py", "run has no option --seed"),
        ("diff case.py", "diff needs B"),
        ("check absent.py", "cannot read absent.py: No such file"),
        ("check -- --odd.py", "cannot read --odd.py"),
        ("check .", "it is a folder"),
        ("check \x1b[2J.py", r"cannot read \x1b[2J.py"),
        ("check case.py --html absent/page.html", "absent/page.html"),
        ("check case.py --html ./case.py", "--html would overwrite the input case.py"),
        ("check case.py --html out --junit ./out", "--html and --junit both name"),
        ("check case.py --html /dev/stdout --json /dev/stdout", "--html and --json both name"),
        ("check case.py --html -", "/dev/stdout"),
        ("repro case.py -o case.py", "it is not a folder"),
        ("repro case.py -o case.py/deeper", "cannot write in case.py/deeper"),
        ("check case.py", "python3 is not on the PATH"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(cli, tmp_path, words, message):
    (tmp_path / "case.py").write_text("kept")
    result = cli(*words.split(), cwd=tmp_path, env=NO_PYTHON)
    assert (result.status, result.stdout, result.report) == (2, "", None)
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


@pytest.mark.parametrize(
    ("verdicts", "flags", "merged", "status"),
    [
        (["pass"], [], "pass", 0),
        (["pass", "warn"], [], "warn", 0),
        (["pass", "warn"], ["--strict"], "warn", 1),
        (["fault", "pass"], [], "fault", 1),
        (["pass", "inconclusive"], [], "inconclusive", 3),
    ],
)
def test_report_exits_by_the_merged_verdict(cli, tmp_path, verdicts, flags, merged, status):
    files = [
        save_report(tmp_path / f"résumé {number}.json", verdict, command="run", script_exit=0)
        for number, verdict in enumerate(verdicts)
    ]
    result = cli("report", *files, *flags, env=NO_PYTHON)
    assert (result.status, result.report["verdict"], result.stderr) == (status, merged, "")


@pytest.mark.parametrize("script_exit", [7, -9])
@pytest.mark.parametrize(
    ("stored", "verdict", "status"),
    [("pass", "inconclusive", 3), ("warn", "inconclusive", 3), ("fault", "fault", 1)],
)
def test_a_failed_job_of_an_earlier_release(cli, tmp_path, script_exit, stored, verdict, status):
    path = save_report(tmp_path / "r.json", stored, command="run", script_exit=script_exit)
    result = cli("report", path, env=NO_PYTHON)
    assert (result.status, result.report["verdict"]) == (status, verdict)


def test_the_missing_ranks_do_not_bring_back_the_pass_of_a_failed_job(cli, tmp_path):
    place = {"command": "run", "world_size": 2}
    half = {"missing_ranks": [1], "present": {"verdict": "pass"}, "script_exit": 1}
    first = save_report(tmp_path / "0.json", "inconclusive", rank=0, **place, **half)
    result = cli("report", first, save_report(tmp_path / "1.json", "pass", rank=1, **place))
    assert (result.status, result.report["reason"]) == (3, "The job failed with status 1.")


def test_a_report_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(2**30 + 1)
    line = 'ulimit -v 200000; exec "$0" report huge.json'
    done = subprocess.run(["sh", "-c", line, EXECUTABLE], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2 and b"huge.json: it is larger than" in done.stderr


def test_a_bad_report_is_named_and_leaves_the_output_alone(cli, tmp_path):
    (tmp_path / "bad.json").write_text("{")
    (tmp_path / "page.html").touch()
    result = cli("report", "bad.json", "--html=page.html", cwd=tmp_path)
    assert result.status == 2
    assert "bad.json" in result.stderr
    assert (tmp_path / "page.html").read_text() == ""


def test_json_on_stdout_replaces_the_text(tmp_path):
    command = [EXECUTABLE, "report", save_report(tmp_path / "r.json", "warn"), "--json=/dev/stdout"]
    assert json.loads(subprocess.check_output(command))["verdict"] == "warn"


def test_a_closed_pipe_costs_neither_the_files_nor_the_status(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    saved = save_report(tmp_path / "r.json", "fault")
    command = [EXECUTABLE, "report", saved, "--json", tmp_path / "copy.json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
    assert json.loads((tmp_path / "copy.json").read_text())["verdict"] == "fault"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([EXECUTABLE, "--help"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert b"No space left" in done.stderr


def test_colour_is_for_terminals_that_want_it(cli, tmp_path):
    words = ["report", save_report(tmp_path / "r.json", "fault")]
    assert "\x1b[" in on_terminal([EXECUTABLE, *words])
    assert "\x1b" not in on_terminal([EXECUTABLE, *words], NO_COLOR="1")
    assert "\x1b" not in on_terminal([EXECUTABLE, *words], TERM="dumb")
    assert "\x1b" not in cli(*words).stdout


def test_text_fits_the_terminal():
    assert max(map(len, on_terminal([EXECUTABLE, "--help"], columns=50).splitlines())) <= 50


def test_the_demo_needs_no_python(cli):
    result = cli("demo", env=NO_PYTHON)
    assert (result.status, result.stderr) == (0, "")
    assert result.report["story"]
    assert "python3 is not on the PATH" in result.report["notes"][-1]
