"""A command under `gradsan run` starts, gets signals and ends as it does alone."""

import os
import signal
import subprocess
import sys

import pytest
from conftest import on_terminal, read_report
from processes import state, wait_until

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.real_process

COUNTS_SIGNALS = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, numbers := set(map(int, sys.argv[1:])))
print(os.getpid(), flush=True)
while got := signal.sigtimedwait(numbers, 1):
    print(got.si_signo, flush=True)
"""


def started(*command, flags=(), **settings):
    words = [EXECUTABLE, "run", *flags, "--", *map(str, command)]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **settings)


@pytest.mark.parametrize(
    ("name", "text", "mode"),
    [
        ("train.sh", "#!/bin/sh\necho $1", 0o755),
        ("train.sh", "#!/usr/bin/env sh\necho $1", 0o644),
        ("train.sh", "echo $1", 0o644),
        ("train", "#!/bin/sh\necho $1", 0o755),
        ("train", "import sys; print(sys.argv[1])", 0o644),
        ("train", "#!/nowhere/python\nimport sys; print(sys.argv[1])", 0o755),
    ],
)
@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_a_file_runs_as_what_it_is(cli, tmp_path, name, text, mode, dashes):
    (tmp_path / name).write_text(text)
    (tmp_path / name).chmod(mode)
    result = cli("run", *dashes, name, "--halt", cwd=tmp_path)
    assert (result.status, result.stdout) == (3, "--halt\n"), result.stderr


def test_a_folder_does_not_hide_a_program(cli, tmp_path):
    (tmp_path / "echo").mkdir()
    assert cli("run", "echo", "a  b", cwd=tmp_path).stdout == "a  b\n"


@pytest.mark.parametrize("word", ["no-such-program", "absent.py", "./absent", "./broken"])
def test_what_cannot_be_run_is_named(cli, tmp_path, word):
    (tmp_path / "broken").write_text("#!/absent/shell\n")
    result = cli("run", word, cwd=tmp_path)
    assert result.status == 2 and word.replace("./broken", "/absent/shell") in result.stderr


def test_a_report_never_replaces_the_commands_script(cli, tmp_path):
    (tmp_path / "train.py").write_text("kept")
    assert cli("run", "--json", "train.py", "python", "train.py", cwd=tmp_path).status == 2
    assert (tmp_path / "train.py").read_text() == "kept"


@pytest.mark.parametrize(("line", "status"), [("exit 7", 7), ("kill $$", -15), ("kill -9 $$", -9)])
def test_its_status_is_passed_on(cli, line, status):
    result = cli("run", "sh", "-c", line)
    assert result.status == result.report["script_exit"] == status
    assert result.report["complete"] == (status > 0)


def test_it_inherits_what_it_would():
    line = "cat; grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd"
    outputs = [
        subprocess.run([*start, "sh", "-c", line], input=b"in", capture_output=True).stdout
        for start in ([], [EXECUTABLE, "run"])
    ]
    assert outputs[0] == outputs[1] and b"SigIgn" in outputs[0]


def test_it_keeps_the_terminal():
    command = [str(EXECUTABLE), "run", "sh", "-c", "ps -o stat= -p $$"]
    code = f"import os; os.setsid(); open(os.ttyname(0)); os.execv({command[0]!r}, {command})"
    assert "+" in on_terminal([sys.executable, "-c", code]).split()[0]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(send):
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN + 1]
    command = [sys.executable, "-c", COUNTS_SIGNALS, *map(int, numbers)]
    with started(*command, start_new_session=True) as process:
        process.stdout.readline()
        for number in numbers:
            send(process.pid, number)
            assert int(process.stdout.readline()) == number
        assert process.stdout.read() == ""
    assert process.returncode == 3


def test_it_stops_goes_on_and_dies_with_gradsan(tmp_path):
    variables, path = os.environ | {"TMPDIR": str(tmp_path)}, tmp_path / "run.json"
    line = "echo $$; exec sleep 600"
    settings = {"flags": ["--json", path], "env": variables, "preexec_fn": os.setpgrp}
    with started("sh", "-c", line, **settings) as process:
        ids = [str(process.pid), process.stdout.readline().strip()]
        for number, letter in ((signal.SIGTSTP, "T"), (signal.SIGCONT, "S"), (signal.SIGKILL, "Z")):
            process.send_signal(number)
            wait_until(lambda letter=letter: {*map(state, ids)} == {letter})
    wait_until(lambda: os.listdir(tmp_path) == ["run.json"])
    assert read_report(path)["complete"] is False


@pytest.mark.parametrize("own", [False, True])
def test_a_python_sees_its_own_path_and_sitecustomize(cli, tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text("print('customized')")
    code = "import sys; print(sys.path, sys.modules.get('sitecustomize'), sorted(sys.modules))"
    variables = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output([sys.executable, "-c", code], env=os.environ | variables)
    assert cli("run", sys.executable, "-c", code, env=variables).stdout == plain.decode()


def test_a_path_that_is_not_utf8(tmp_path):
    path = os.path.join(os.fsencode(tmp_path), b"r\xe9sum\xe9 100%41.json")
    assert subprocess.run([EXECUTABLE, "run", "--json", path, "true"]).returncode == 3
    assert read_report(os.fsdecode(path))["complete"]


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"RANK": 1, "WORLD_SIZE": 2, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}, "run.rank1"),
        ({"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0}, "run.rank0"),
        ({"RANK": 16, "SLURM_PROCID": 3, "SLURM_STEP_NUM_TASKS": 4}, "run.rank3"),
        ({"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3}, "run.rank2"),
        ({"PMI_RANK": 2, "PMI_SIZE": 3, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}, "run.rank2"),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, "run"),
        ({"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, "run"),
        ({"RANK": 16}, "run"),
    ],
)
def test_each_rank_has_a_file_of_its_own(cli, tmp_path, variables, name):
    cli("run", "--json", "run.json", "true", cwd=tmp_path, env=variables)
    assert os.listdir(tmp_path) == [f"{name}.json"]


def test_deepspeeds_flag_goes_to_the_script(cli, tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(*sys.argv)")
    result = cli("--local_rank=1", "run", "train.py", "--lr=1", cwd=tmp_path)
    assert result.stdout == "train.py --local_rank=1 --lr=1\n"
