"""A job that fails is no pass, and the ranks of different jobs do not add up to one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, exhaustive, read_report
from processes import free_port

from gradsan.core.job import launchers_job
from gradsan.core.native import EXECUTABLE

SCRIPTS = ROOT / "tests/scripts/launched"
VARIABLES = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": f"{SCRIPTS}{os.pathsep}{ROOT / 'python'}",
    "GLOO_SOCKET_IFNAME": "lo",
}
RAISES = "import tiny\ntiny.train()\nraise MemoryError"


def run(cli, folder, source, *words):
    (folder / "train.py").write_text(source)
    return cli("run", "--json", "run.json", *words, cwd=folder, env=VARIABLES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (["train.py"], 1, "The job failed with status 1."),
        (["sh", "-c", "python train.py | cat"], 3, "was ended by MemoryError."),
        pytest.param(
            ["sh", "-c", "python -m tiny; exit 7"],
            7,
            "with status 7.",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_failed_job_is_no_pass(cli, tmp_path, words, status, reason):
    result = run(cli, tmp_path, RAISES, *words)
    assert (result.status, result.report["verdict"]) == (status, "inconclusive"), result.stderr
    assert result.report["coverage"]["judged"] == 1 and result.report["job"]
    again = cli("report", tmp_path / "run.json")
    assert again.status == 3 and again.report["reason"].count(reason) == 1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_exception_that_was_caught_is_no_failure(cli, tmp_path):
    suite = "import pytest, tiny\n@pytest.mark.xfail\ndef test_it(): tiny.train(); assert False"
    words = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "python", "-m", "pytest", "train.py"]
    result = run(cli, tmp_path, suite, *words)
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stderr


SLURM = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "1"}
MPI = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "a@1"}
TORCH = {"RANK": "0", "WORLD_SIZE": "2"}


def job_under(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return launchers_job()


@pytest.mark.parametrize(
    ("launcher", "peer", "next_job"),
    [
        (SLURM, {"SLURM_PROCID": "1"}, {"SLURM_JOB_ID": "2"}),
        (SLURM, {"SLURM_PROCID": "1"}, {"SLURM_STEP_ID": "1"}),
        (SLURM | TORCH, {"RANK": "1"}, {"SLURM_RESTART_COUNT": "1"}),
        (SLURM | MPI, {"OMPI_COMM_WORLD_RANK": "1", "SLURM_STEP_ID": "1"}, {"PMIX_NAMESPACE": "b"}),
        (TORCH | {"TORCHELASTIC_RUN_ID": "a"}, {"RANK": "1"}, {"TORCHELASTIC_RUN_ID": "b"}),
    ],
)
def test_a_launchers_variables_name_the_job(launcher, peer, next_job):
    assert job_under(launcher) == job_under(launcher | peer) != job_under(launcher | next_job)


@pytest.mark.parametrize("more", [{"TORCHELASTIC_RUN_ID": "none"}, SLURM | {"WORLD_SIZE": "8"}])
def test_variables_that_may_differ_between_machines_or_never_do_name_none(more):
    assert job_under(TORCH | more) is None


# Each fork trains as one rank, so that PyTorch is imported only once.
FORKS = """
import os, sys, tiny, torch.distributed as dist

def fork(work, *args):
    if child := os.fork():
        return child
    work(*args)
    os._exit(0)

def wait(*children):
    assert all(os.waitpid(child, 0)[1] == 0 for child in children)

def in_group(rank, job, trains=True):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{job}", rank=rank, world_size=2)
    if trains:
        tiny.train()
    dist.barrier()
    dist.destroy_process_group()

def by_variables(rank, has_helper=False):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    if has_helper:
        wait(fork(tiny.train))
    tiny.train()
"""
GROUPS = "for job in 'ab': wait(fork(in_group, 0, job), fork(in_group, 1, job, job in {!r}))"
SCRIPTS_OF_JOBS = {
    "groups": (GROUPS.format("ab"), None),
    "a group that lacks a rank": (GROUPS.format("a"), [1]),
    "one leader of two groups": (
        "from multiprocessing import get_context\n"
        "if __name__ == '__main__':\n"
        "    for job in 'ab':\n"
        "        peer = get_context('spawn').Process(None, in_group, args=(1, job))\n"
        "        peer.start(); in_group(0, job); peer.join()",
        None,
    ),
    "variables": ("wait(fork(by_variables, 0, True), fork(by_variables, 1))", None),
    "variables that lack a rank": ("for rank in (0, 1, 0): wait(fork(by_variables, rank))", [1]),
}
USUAL = ["groups", "a group that lacks a rank", "variables that lack a rank"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*USUAL, *exhaustive(*sorted(SCRIPTS_OF_JOBS.keys() - USUAL))])
def test_the_jobs_of_one_script(cli, tmp_path, name):
    source, missing = SCRIPTS_OF_JOBS[name]
    result = run(cli, tmp_path, FORKS + source, "train.py")
    outcome = (result.status, result.report.get("missing_ranks"))
    assert outcome == (3 if missing else 0, missing), result.stderr
    assert all(part["job"] for part in result.report["parts"])


def on_two_machines(folder, job, words_of):
    """Starts a gradsan for each, and returns their reports' paths."""
    paths = [folder / f"{job}{machine}.json" for machine in range(2)]
    machines = [
        subprocess.Popen(
            [EXECUTABLE, "run", "--json", path, "--", *words_of(machine)],
            cwd=folder,
            env=os.environ | VARIABLES | {"GRADSAN_PYTHON": sys.executable},
        )
        for machine, path in enumerate(paths)
    ]
    assert [machine.wait() for machine in machines] == [3, 3]
    return paths


@pytest.mark.slow
@pytest.mark.launchers
def test_torchrun_on_two_machines_needs_no_process_group(cli, tmp_path):
    """Both jobs have the same variables."""
    start = ["torchrun", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    old, new = (
        on_two_machines(tmp_path, job, lambda rank: [*start, f"--node-rank={rank}", "-m", "tiny"])
        for job in ("old", "new")
    )
    assert read_report(new[0])["job"] == read_report(new[1])["job"]
    assert [cli("report", *paths).status for paths in (new, old + new)] == [0, 0]
    mixed = cli("report", new[0], old[1])
    assert (mixed.status, mixed.report["missing_ranks"]) == (3, [1])


@pytest.mark.slow
@pytest.mark.launchers
def test_ranks_that_cannot_agree_on_an_id_still_add_up(cli, tmp_path):
    words = ["WORLD_SIZE=2", "sh", "-c", "python -m tiny; true"]
    paths = on_two_machines(tmp_path, "job", lambda rank: ["env", f"RANK={rank}", *words])
    assert cli("report", *paths).status == 0
