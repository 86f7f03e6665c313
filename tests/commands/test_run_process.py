"""A script under `gradsan run` starts, fails and ends as it does under Python."""

import json
import os
import signal
import subprocess
import sys

import pytest
from conftest import read_report

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.real_process

SELF_PORTRAIT = """
import __main__, sys
print(sys.argv, sys.path, __name__, __file__, __main__.__dict__ is globals(), __spec__ is None)
print("torch" in sys.modules)
"""
ENDINGS = {
    "raises": "def f():\n    raise ValueError('no') from KeyError(1)\nf()",
    "syntax": "def (",
    "status": "import sys; sys.exit(7)",
    "message": "import sys; sys.exit('out of data')",
    "interrupt": "raise KeyboardInterrupt",
    "closed": "import sys; sys.stdout.close(); sys.stderr.close(); sys.exit(5)",
}
TRAINS_THEN_WAITS = """
import os, signal, sys, time
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "13"
import torch
torch.compile(torch.nn.Linear(4, 4), backend="aot_eager")(torch.ones(4)).sum().backward()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
print(torch._inductor.config.compile_threads, flush=True)
time.sleep(600)
"""


def python(*words, cwd):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize("start", [["app/__main__.py"], ["-m", "app"], ["app"]], ids=" ".join)
def test_the_script_sees_what_it_would_and_no_torch(cli, tmp_path, start):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(SELF_PORTRAIT)
    words = [*start, "--halt", "a b"]
    result = cli("run", *words, cwd=tmp_path)
    assert result.stdout == python(*words, cwd=tmp_path).stdout
    assert (result.status, result.report["script_exit"]) == (3, 0)
    assert "No backward pass was checked" in result.report["reason"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failure_looks_and_counts_as_without_gradsan(cli, tmp_path, ending):
    (tmp_path / "train.py").write_text(ENDINGS[ending])
    plain, result = python("train.py", cwd=tmp_path), cli("run", "train.py", cwd=tmp_path)
    assert result.status == result.report["script_exit"] == plain.returncode
    assert result.stderr.startswith(plain.stderr + "\nINCONCLUSIVE")


def test_an_unknown_module_is_bad_usage(cli):
    result = cli("run", "-m", "no_such_module.train")
    assert (result.status, result.report) == (2, None)
    assert "no such module" in result.stderr


def test_threads_finish_first_and_children_report_nothing(cli, tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, os, sys, threading\n"
        "def late():\n"
        "    threading.main_thread().join()\n"
        "    print('thread', file=sys.stderr)\n"
        "if __name__ == '__main__':\n"
        "    if os.fork() == 0:\n"
        "        sys.exit(0)\n"
        "    print(os.wait()[1])\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.map(abs, [-1]))\n"
        "    threading.Thread(target=late).start()\n"
    )
    result = cli("run", "train.py", cwd=tmp_path)
    assert result.stdout == "0\n[1]\n"
    assert result.stderr.startswith("thread\n") and result.stderr.count("INCONCLUSIVE") == 1


def test_a_stream_gets_one_report(tmp_path):
    (tmp_path / "train.py").touch()
    result = python("-m", "gradsan", "run", "--json", "/dev/stdout", "train.py", cwd=tmp_path)
    assert json.loads(result.stdout)["complete"]


def test_a_report_that_cannot_be_saved_is_told(cli, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "train.py").write_text("import shutil; shutil.rmtree('out'); print('done')")
    result = cli("run", "--json", "out/run.json", "train.py", cwd=tmp_path)
    assert (result.status, result.stdout) == (2, "done\n")
    assert "out/run.json" in result.stderr


@pytest.mark.parametrize(
    ("number", "status", "script_exit"), [(signal.SIGKILL, -9, None), (signal.SIGTERM, 42, 42)]
)
@pytest.mark.long
def test_signals_reach_the_script_and_leave_a_report(tmp_path, number, status, script_exit):
    (tmp_path / "train.py").write_text(TRAINS_THEN_WAITS)
    with subprocess.Popen(
        [EXECUTABLE, "run", "--json", "run.json", "train.py"],
        cwd=tmp_path,
        env=os.environ | {"GRADSAN_PYTHON": sys.executable},
        stdout=subprocess.PIPE,
    ) as process:
        threads = process.stdout.readline()
        process.send_signal(number)
    assert (threads, process.returncode) == (b"13\n", status)
    report = read_report(tmp_path / "run.json")
    assert (report["script_exit"], report["complete"]) == (script_exit, script_exit is not None)
    assert any(check["ran"] for check in report["checks"])


def test_a_script_becomes_another_program_even_if_the_jobs_folder_is_gone(cli, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, shutil\n"
        "shutil.rmtree(os.environ['GRADSAN_JOB'])\n"
        "os.execlp('echo', 'echo', 'went on')\n"
    )
    result = cli("run", "train.py", cwd=tmp_path)
    assert (result.stdout, result.report["complete"]) == ("went on\n", False), result.stderr
