"""Real launchers with two ranks on loopback: one report, one verdict, and the same weights."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, exhaustive, read_report
from processes import free_port

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests/scripts/launched"
TORCHRUN = "torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}"
LAUNCHERS = {
    "torchrun": TORCHRUN + " {here}/ddp.py",
    "accelerate": "accelerate launch --multi_gpu --num_processes=2 --main_process_ip=127.0.0.1 "
    "--main_process_port={port} {here}/accelerated.py",
    "trainer": TORCHRUN + " {here}/trainer.py",
    "lightning": "{here}/lit.py",
    "spawn": "{here}/ddp.py --spawn",
    "shell": "{here}/ranks.sh",
    "mpirun": "mpirun --allow-run-as-root --oversubscribe -n 2 python {here}/ddp.py",
}
VARIABLES = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
}


def words_of(launcher):
    return shlex.split(LAUNCHERS[launcher].format(here=shlex.quote(str(SCRIPTS)), port=free_port()))


def folder(tmp_path, name):
    (tmp_path / name).mkdir()
    return tmp_path / name


def weights(folder):
    return [(folder / f"weights{rank}").read_text() for rank in range(2)]


def plain_weights(launcher, tmp_path, variables):
    words, plain = words_of(launcher), folder(tmp_path, "plain")
    start = {".py": [sys.executable], ".sh": ["sh"]}.get(Path(words[0]).suffix, [])
    subprocess.run([*start, *words], cwd=plain, env=os.environ | variables, check=True)
    return weights(plain)


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.launchers
def test_a_fault_on_rank_1(cli, tmp_path, actions, launcher):
    if launcher == "mpirun" and not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    faulty, words = VARIABLES | {"FAULTY_RANK": "1"}, words_of(launcher)
    result = cli("run", "--", *words, cwd=folder(tmp_path, "watched"), env=faulty)
    assert (result.status, result.report["script_exit"]) == (1, 0), result.stderr
    assert {finding["rank"] for finding in result.report["findings"]} == {1}
    parts = [(part["rank"], part["verdict"]) for part in result.report["parts"]]
    assert parts == [(0, "pass"), (1, "fault")] and not result.report.get("doubt")
    assert {part["job"] for part in result.report["parts"]} == {result.report["job"]} != {None}
    assert result.stderr.count("\nFAULT  2 of 2 gradients are wrong") == 1
    assert result.stderr.count("\n::error ") == actions.read_text().count("### gradsan") == 1
    pasted = shlex.split(
        result.stderr.split("Next: ")[1].split("\n\n")[0].splitlines()[-1], comments=True
    )
    assert [word for word in pasted if word != "--"] == [
        "gradsan",
        "run",
        "--dump",
        "fault",
        *words,
    ]
    assert plain_weights(launcher, tmp_path, faulty) == weights(tmp_path / "watched")


@pytest.mark.parametrize(
    "launcher", ["torchrun", "trainer", *exhaustive("accelerate", "lightning")]
)
@pytest.mark.launchers
def test_a_healthy_job_passes(cli, tmp_path, launcher):
    """The libraries accumulate and clip."""
    result = cli("run", *words_of(launcher), cwd=folder(tmp_path, "watched"), env=VARIABLES)
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stderr
    coverage = result.report["coverage"]
    assert [coverage[key] for key in ("judged", "processes", "processes_judged")] == [2, 2, 2]
    assert (coverage["steps"], result.report["findings"]) == (3, [])
    assert plain_weights(launcher, tmp_path, VARIABLES) == weights(tmp_path / "watched")


@pytest.mark.parametrize("start", [[], [sys.executable]], ids=["script", "command"])
@pytest.mark.launchers
def test_ranks_that_are_started_by_hand_write_a_file_each(cli, tmp_path, start):
    variables = os.environ | VARIABLES | {"GRADSAN_PYTHON": sys.executable}
    command = [EXECUTABLE, "run", "--json", "run.json", *start, SCRIPTS / "ddp.py"]
    ranks = [subprocess.Popen([*command, rank], cwd=tmp_path, env=variables) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    paths = [tmp_path / "run.json", tmp_path / "run.rank1.json"]
    assert [read_report(path)["rank"] for path in paths] == [0, 1]
    assert (cli("report", *paths).status, cli("report", paths[0]).status) == (0, 3)
    assert read_report(paths[0])["job"] == read_report(paths[1])["job"] is not None


@pytest.mark.parametrize("as_command", [False, True], ids=["script", "command"])
def test_slurms_tasks(cli, tmp_path, as_command):
    start = ["--", sys.executable] if as_command else []
    for rank, flags in ((0, ["wrong"]), (1, [])):
        task = {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 2}
        words = ["--json", "run.json", "--dump", "fault", *start, SCRIPTS / "tiny.py", *flags]
        assert cli("run", *words, cwd=tmp_path, env=task).status == 1 - rank
    assert (tmp_path / "fault/rank0/case.py").exists()
    both = cli("report", "run.rank0.json", "run.rank1.json", cwd=tmp_path)
    assert (both.status, [one["rank"] for one in both.report["findings"]]) == (1, [0])
    half = cli("report", "run.rank1.json", cwd=tmp_path)
    assert (half.status, half.report["missing_ranks"]) == (3, [0])
    assert "rank 0 of 2 is missing" in half.stdout and "1 of 2 processes" in half.stdout


@pytest.mark.launchers
def test_a_rank_of_torchrun_waits_for_this_attempts_other_ranks(tmp_path):
    """In the second attempt, the store still says that rank 1 has ended."""
    (tmp_path / "train.py").write_text(
        "import os, time\n"
        "if os.environ['RANK'] == '1':\n"
        "    time.sleep(6 * int(os.environ['TORCHELASTIC_RESTART_COUNT']))\n"
        "    print('saved', flush=True)\n"
    )
    launcher = [*words_of("torchrun")[:-1], "--max-restarts=1", "--no-python", EXECUTABLE]
    done = subprocess.run(
        [*launcher, "run", "--json", "run.json", "train.py"],
        cwd=tmp_path,
        env=os.environ | VARIABLES | {"GRADSAN_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["saved"] * 2, done.stderr
    invocation = read_report(tmp_path / "run.rank0.json")["invocation"]
    assert invocation["before"][2:] == list(map(str, launcher[1:]))
