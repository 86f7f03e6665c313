"""`gradsan run` watches each Python below it, however that was started, or says that it did not."""

import json
import os
import signal
import subprocess
import sys

import pytest
from conftest import ROOT, exhaustive, read_report
from processes import wait_until

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests/scripts/launched"
TINY = SCRIPTS / "tiny.py"
EVERY_WAY = """
import concurrent.futures, multiprocessing, os, subprocess, sys, torch, tiny

def loaded(_):
    tiny.train(True)

if __name__ == "__main__":
    if os.fork() == 0:
        os._exit(tiny.train() or 0)
    os.wait()
    list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=loaded))
    for method in ("fork", "forkserver", "spawn"):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            pool.submit(tiny.train, method == "fork").result()
    subprocess.run(f"cd / && {sys.executable} {tiny.__file__}", shell=True, check=True)
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    tiny.train()  # After this, PyTorch would refuse a backward pass in a fork.
"""


def run(cli, tmp_path, source, *flags, **variables):
    (tmp_path / "train.py").write_text(source)
    return cli("run", *flags, "train.py", cwd=tmp_path, env={"PYTHONPATH": SCRIPTS} | variables)


@pytest.mark.real_process
@pytest.mark.long
def test_every_way_of_starting_a_child(cli, tmp_path):
    result = run(cli, tmp_path, EVERY_WAY, "--dump", "fault")
    verdicts = [part["verdict"] for part in result.report["parts"]]
    assert verdicts == ["pass", "pass", "fault", "pass", "pass", "pass"], result.stderr
    assert (result.status, result.report["complete"]) == (1, True)
    assert result.report["training"]["dump"] == str(tmp_path / "fault/case.py")


@pytest.mark.real_process
@pytest.mark.long
def test_inductors_own_processes_report_nothing(cli, tmp_path):
    source = (
        "import tiny\n"
        "from torch._inductor import async_compile, cpu_vec_isa\n"
        "print(async_compile.AsyncCompile.process_pool().submit(abs, -1).result())\n"
        "cpu_vec_isa.pick_vec_isa()\n"
        "tiny.train()\n"
    )
    settings = {"TORCHINDUCTOR_COMPILE_THREADS": 2, "TORCHINDUCTOR_VEC_ISA_OK": None}
    result = run(cli, tmp_path, source, **settings)
    assert (result.status, result.stdout) == (0, "1\n"), result.stderr
    assert "parts" not in result.report


@pytest.mark.parametrize(
    "start", ["{python} -I", *exhaustive("env -i {python}", "{python} -m gradsan run")]
)
@pytest.mark.real_process
@pytest.mark.long
def test_a_python_that_cannot_be_watched_is_no_pass(cli, start):
    line = f"{start} {TINY} wrong; {{python}} {TINY}".format(python=sys.executable)
    result = cli("run", "--", "sh", "-c", line)
    assert (result.status, result.report["script_exit"]) == (3, 0), result.stderr
    assert "could not be watched" in result.report["reason"]
    assert sys.executable in result.report["reason"]
    coverage = result.report["coverage"]
    assert (coverage["processes_judged"], coverage["processes"]) == (1, 2)


def test_a_childs_own_watch_reports_to_both(cli):
    code = (
        "import gradsan\n"
        "with gradsan.watch() as watch:\n"
        "    import tiny; tiny.train(True)\n"
        "print(watch.report.verdict); tiny.train()\n"
    )
    result = cli("run", "--", sys.executable, "-c", code, cwd=SCRIPTS)
    assert (result.status, result.stdout) == (1, "fault\n"), result.stderr
    assert result.report["coverage"]["processes"] == 1


def test_a_rank_that_trains_in_its_own_watch_alone_is_still_a_rank(cli):
    code = "import gradsan, tiny\nwith gradsan.watch(): tiny.train()"
    line = ["env", "RANK=1", "WORLD_SIZE=2", "sh", "-c", '"$0" -c "$1"; true', sys.executable, code]
    result = cli("run", *line, cwd=SCRIPTS)
    assert (result.status, result.report["missing_ranks"]) == (3, [0]), result.stderr


@pytest.mark.real_process
@pytest.mark.long
def test_a_trainer_that_is_left_in_the_background_is_awaited(cli):
    result = cli("run", "sh", "-c", '"$0" tiny.py wrong &', sys.executable, cwd=SCRIPTS)
    assert (result.status, result.report["complete"]) == (1, True), result.stderr


@pytest.mark.real_process
@pytest.mark.long
def test_a_script_that_becomes_another_program(cli, tmp_path):
    source = "import os, sys, tiny\ntiny.train()\n"
    source += "os.execlp('env', 'env', sys.executable, tiny.__file__, 'wrong')"
    result = run(cli, tmp_path, source)
    verdicts = [part["verdict"] for part in result.report["parts"]]
    assert (result.status, verdicts) == (1, ["pass", "fault"]), result.stderr


def test_halt_stops_a_child(cli):
    code = "import tiny; tiny.train(True); print('went on')"
    result = cli("run", "--halt", "--", sys.executable, "-c", code, cwd=SCRIPTS)
    assert (result.status, result.stdout, result.report["verdict"]) == (1, "", "fault")


@pytest.mark.parametrize(
    "before", [*exhaustive("pass"), "import tiny; tiny.train()"], ids=["early", "late"]
)
def test_a_rank_that_is_killed_is_no_pass(cli, before):
    killed = f"{before}; import os; os.kill(os.getpid(), 9)"
    line = f'RANK=1 "$0" -c "{killed}" & RANK=0 "$0" tiny.py; wait'
    result = cli("run", "sh", "-c", line, sys.executable, cwd=SCRIPTS, env={"WORLD_SIZE": 2})
    assert (result.status, result.report["script_exit"]) == (3, 0), result.stderr
    assert "rank 1" in result.report["reason"].lower()


@pytest.mark.real_process
@pytest.mark.long
def test_a_childs_fault_is_on_disk_when_the_whole_job_is_killed(tmp_path):
    code = "import tiny, time; tiny.train(True); time.sleep(600)"
    (tmp_path / "train.py").write_text(f"import os; os.system({f'{sys.executable} -c {code!r}'!r})")
    (scratch := tmp_path / "tmp").mkdir()
    variables = {"GRADSAN_PYTHON": sys.executable, "PYTHONPATH": SCRIPTS, "TMPDIR": scratch}
    path = tmp_path / "run.json"
    with subprocess.Popen(
        [EXECUTABLE, "run", "--json", path, "train.py"],
        cwd=tmp_path,
        env=os.environ | variables,
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: path.exists() and json.loads(path.read_text())["findings"])
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not list(scratch.glob("gradsan-*")))
    assert [read_report(path)[key] for key in ("verdict", "complete")] == ["fault", False]
