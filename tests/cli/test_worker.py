"""How the executable starts, supervises and stops Python.

The real executable and worker run, with a command that does whatever the test's script says.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest
from conftest import on_terminal
from processes import state, wait_until

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.real_process

SCRIPTED_COMMAND = """
import runpy

def report(verdict, **more):
    lists = {"checks": [], "tensors": [], "findings": [], "hazards": []}
    environment = {"torch": None, "device": None}
    return {"schema": 1, "verdict": verdict, "environment": environment, **lists, **more}

def main(job):
    script = job.options["case"] or job.options["script"]
    return runpy.run_path(script, {"job": job, "report": report}).get("result")
"""
IMPORTS = "import json, os, signal, subprocess, sys, time\ndef case(): ...\n"
WHO_AM_I = "result = report('pass', python=sys.executable)"


def copy_package(target):
    """The executable in a package whose `versions` and `run` are scripted."""
    unneeded = shutil.ignore_patterns("pytorch", "catalogue", "__pycache__")
    shutil.copytree(EXECUTABLE.parent, target, ignore=unneeded)
    (target / "__init__.py").write_text("")
    for command in ("versions", "run"):
        (target / "commands" / f"{command}.py").write_text(SCRIPTED_COMMAND)
    return target / "gradsan"


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    return copy_package(tmp_path_factory.mktemp("site") / "gradsan")


@pytest.fixture
def script(tmp_path):
    def write(body):
        path = tmp_path / "my scrípt.py"
        path.write_text(IMPORTS + textwrap.dedent(body), encoding="utf-8")
        return path

    return write


@pytest.fixture
def temporary(tmp_path):
    """The executable's TMPDIR, which must end up empty."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def work(cli, executable, script, temporary):
    def run(body, *flags):
        environment = {"TMPDIR": temporary}
        return cli("versions", script(body), *flags, executable=executable, env=environment)

    return run


def test_options_arrive_typed_and_prints_go_to_stderr(work):
    result = work(
        """
        print("chatter")
        os.write(1, b"from C")
        (job.scratch / "file").write_text("temporary")
        result = report("warn", options=job.options, odd=[float("nan"), "\\udcff"])
        """,
        *["--python", "a b", "--seed=3", "--python=c=d", "--seed", "4", "--timeout", "600.5"],
    )
    options = result.report["options"]
    assert options["case"].endswith("my scrípt.py")
    assert (options["python"], options["seed"], options["timeout"]) == (["a b", "c=d"], 4, 600.5)
    assert (options["torch"], options["device"], options["strict"]) == (None, None, False)
    assert result.report["odd"] == [None, "?"]
    assert (result.status, result.stderr) == (0, "chatter\nfrom C")
    assert "chatter" not in result.stdout


def test_only_the_package_becomes_importable(work, executable):
    result = work("result = report('pass', path=sys.path, package=sys.modules['gradsan'].__file__)")
    assert Path(result.report["package"]).parent == executable.parent
    assert not {str(executable.parent), str(executable.parent.parent)} & set(result.report["path"])


def test_a_usage_error_is_printed_whole_with_no_traceback(work):
    result = work("from gradsan.base.errors import UsageError; raise UsageError('cause ' * 500)")
    assert (result.status, result.stdout, result.report) == (2, "", None)
    assert result.stderr == f"gradsan: {'cause ' * 500}\n"


def test_a_bug_of_ours_is_inconclusive(work):
    result = work("job.publish(report('pass')); {}['oops']")
    assert (result.status, result.report["verdict"]) == (3, "inconclusive")
    assert "KeyError" in result.report["reason"]
    assert "Traceback" in result.stderr


@pytest.mark.parametrize(
    ("published", "verdict", "status"),
    [(None, "inconclusive", 3), ("pass", "inconclusive", 3), ("fault", "fault", 1)],
)
def test_a_crash_in_compiled_code_is_reported(work, published, verdict, status):
    result = work(f"""
        if {published!r}:
            job.publish(report({published!r}))
        job.progress("running the kernel", compiled=True)
        os.kill(os.getpid(), signal.SIGSEGV)
    """)
    report = result.report
    assert (result.status, report["verdict"], report["complete"]) == (status, verdict, False)
    assert "crashed (Segmentation fault) while running the kernel" in json.dumps(report)


@pytest.mark.parametrize(
    ("ending", "cause"), [("os.abort()", "crashed"), ("sys.exit(0)", "exited")]
)
def test_the_end_of_the_eager_program_is_bad_input(work, ending, cause):
    result = work(f"job.progress('running eagerly'); {ending}")
    assert (result.status, result.report) == (2, None)
    assert f"Python {cause}" in result.stderr
    assert "while running eagerly" in result.stderr


@pytest.mark.parametrize(("compiled", "status"), [(True, 3), (False, 2)])
def test_a_hang_times_out_even_if_it_ignores_signals(work, compiled, status):
    body = f"""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        job.publish(report("pass", kept=True))
        job.progress("spinning", compiled={compiled})
        time.sleep(600)
    """
    # On a busy machine, a short timeout can pass before Python has started.
    results = (work(body, "--timeout", seconds) for seconds in (1, 10, 100))
    result = next(result for result in results if "while spinning" in str(result.report))
    assert (result.status, result.report["kept"]) == (status, True)
    assert result.report["reason"].startswith("timed out after")


@pytest.fixture
def waiting(executable, script, temporary, tmp_path):
    """A command that hangs after it has published and started a child, and the ids of both."""
    path = script("""
        child = subprocess.Popen(["sleep", "600"])
        (job.scratch / "file").write_text("temporary")
        job.publish(report("pass", kept=True))
        print(os.getpid(), child.pid)
        time.sleep(600)
    """)
    with subprocess.Popen(
        [executable, "versions", path, "--json", tmp_path / "out.json"],
        env={**os.environ, "GRADSAN_PYTHON": sys.executable, "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts a background job, as this test may be, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        yield process, process.stderr.readline().split()
        process.kill()
        process.stderr.read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_signal(waiting, tmp_path, number):
    process, descendants = waiting
    process.send_signal(number)
    assert process.wait() == -number
    assert "Traceback" not in process.stderr.read()
    wait_until(lambda: [state(descendant) for descendant in descendants] == ["Z", "Z"])
    if number != signal.SIGKILL:
        saved = json.loads((tmp_path / "out.json").read_text())
        assert (saved["kept"], saved["complete"], saved["verdict"]) == (True, False, "inconclusive")
        assert "interrupted while" in process.stdout.read().lower()


def test_ctrl_z_suspends_the_worker_too(waiting):
    process, (worker, _) = waiting
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: state(worker) == state(str(process.pid)) == "T")
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: state(worker) in "RS")


def test_progress_shows_on_a_terminal_only(work, executable, script, tmp_path):
    seen = tmp_path / "seen"
    body = f"""
        job.progress("compiling \\x1b[2J" + "very " * 30, compiled=True)
        while not os.path.exists({str(seen)!r}):
            time.sleep(0.01)
        print("chatter")
        result = report("pass")
    """
    shown = on_terminal(
        [executable, "versions", script(body)],
        columns=40,
        watch=lambda output: "compiling" in output and seen.touch(),
        GRADSAN_PYTHON=sys.executable,
        NO_COLOR="1",
    )
    assert r"compiling \x1b[2J" in shown
    assert " \rchatter" in shown
    assert max(map(len, shown.splitlines())) <= 40
    assert work(body).stderr == "chatter\n"


def test_a_log_has_a_line_for_each_run(work):
    result = work("""
        for number in (1, 2):
            job.begin_run("checking ##[a]", f"run {number}, {2 - number} more")
            job.progress("compiling")
            time.sleep(0.5)
        result = report("pass")
    """)
    assert [line.partition("] ")[2] for line in result.stderr.splitlines()] == [
        r"run 1, 1 more: checking \x23#[a]",
        r"run 2, 0 more: checking \x23#[a]",
    ]


def test_run_becomes_the_script_s_process(cli, executable, script, tmp_path):
    path = script("print(json.dumps([os.getppid(), job.options])); sys.exit(7)")
    launcher = {"RANK": 3, "WORLD_SIZE": 4, "LOCAL_RANK": 1}
    words = ["--json", "out.json", "--html=a.b/page", "--every", "5", path, "--halt", "", "-h"]
    (tmp_path / "a.b").mkdir()
    result = cli("run", *words, executable=executable, cwd=tmp_path, env=launcher)
    parent, options = json.loads(result.stdout)
    assert (result.status, parent) == (7, os.getpid())
    assert (options["arguments"], options["halt"]) == (["--halt", "", "-h"], False)
    assert (options["every"], options["module"]) == (5, None)
    assert options["json"] == str(tmp_path / "out.rank3.json")
    assert options["html"] == str(tmp_path / "a.b/page.rank3")


@pytest.fixture
def environment(tmp_path):
    """A virtual environment with no PyTorch, in which gradsan is laid out as pip does it."""
    prefix = tmp_path / "env [1]"
    venv.create(prefix, symlinks=True)
    inner = copy_package(next(prefix.glob("lib/python*/site-packages")) / "gradsan")
    shutil.copy(inner, prefix / "bin")
    return prefix


def test_the_interpreter_is_the_environment_s_unless_one_is_named(cli, environment, script):
    link = environment.parent / "link"
    link.symlink_to(environment / "bin/gradsan")
    inner = next(environment.glob("lib/python*/site-packages/gradsan/gradsan"))
    for way in (environment / "bin/gradsan", link, inner):
        result = cli("versions", script(WHO_AM_I), executable=way, env={"GRADSAN_PYTHON": None})
        assert Path(result.report["python"]).parent == environment / "bin"
    assert cli("versions", script(WHO_AM_I), executable=link).report["python"] == sys.executable


def test_a_user_install_takes_its_python_from_the_path(cli, executable, script, tmp_path):
    (tmp_path / "local/bin").mkdir(parents=True)
    shutil.copy(
        copy_package(tmp_path / "local/lib/python3.99/site-packages/gradsan"),
        tmp_path / "local/bin",
    )
    for name in ("python3", "python3.99"):
        (tmp_path / name).symlink_to(os.path.realpath(sys.executable))
    variables = {"GRADSAN_PYTHON": None, "PATH": tmp_path}
    for way, name in ((tmp_path / "local/bin/gradsan", "python3.99"), (executable, "python3")):
        result = cli("versions", script(WHO_AM_I), executable=way, env=variables)
        assert result.report["python"] == str(tmp_path / name)


def test_python_m_uses_that_python(executable, script):
    command = [sys.executable, "-m", "gradsan", "versions", script(WHO_AM_I), "--json=/dev/stdout"]
    output = subprocess.check_output(command, env={"PYTHONPATH": str(executable.parent.parent)})
    assert json.loads(output)["python"] == sys.executable


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_missing_pytorch_says_what_to_install(cli, environment, script, command):
    result = cli(command, script(""), python=environment / "bin/python", env={"PYTHONPATH": None})
    assert result.status == 2
    assert "pip install torch" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("python", ["/absent/python", "false"])
def test_an_interpreter_that_is_none_is_refused(cli, script, python):
    result = cli("check", script(""), python=python)
    assert (result.status, result.report) == (2, None)
    assert "GRADSAN_PYTHON" in result.stderr
