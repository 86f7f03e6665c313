"""Fixtures that the Python tests share."""

import atexit
import contextlib
import fcntl
import functools
import gc
import itertools
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import fork_server
import pytest

from gradsan.core.native import EXECUTABLE

ROOT = Path(__file__).resolve().parent.parent
SCHEMA = EXECUTABLE.with_name("report.schema.json")
# Names the fork server's stand-in to the workers of xdist. If it is empty, there is no server.
STAND_IN = "TEST_STAND_IN"
# For a machine on which jsonschema cannot be installed.
WITHOUT_SCHEMA = "TEST_WITHOUT_SCHEMA"
# The runs of a `--script` can be forks only outside the file guard.
UNGUARDED = ("--writable", "/")
COMMANDS = {
    "check",
    "run",
    "compare",
    "record",
    "fix",
    "converge",
    "repro",
    "versions",
    "audit",
    "diff",
    "report",
    "demo",
}


@dataclass
class Result:
    """How one run of the executable ended. `report` is None if it wrote no JSON."""

    status: int
    stdout: str
    stderr: str
    report: dict | None


def closed(schema):
    """The schema, whose entries refuse keys that it lacks, since what is written is public."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: part if key == "parts" else closed(part) for key, part in schema.items()}
    if "properties" in schema and "$schema" not in schema:
        # Merging adds these two to any entry.
        inner["properties"] = {"subject": {}, "rank": {}} | inner["properties"]
        inner["additionalProperties"] = False
    return inner


@functools.cache
def validator():
    import jsonschema

    schema = closed(json.loads(SCHEMA.read_text(encoding="utf-8")))
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


def validated(report):
    """Against the published schema."""
    if not os.getenv(WITHOUT_SCHEMA):
        validator().validate(report)
    return report


def read_report(path):
    return validated(json.loads(Path(path).read_text(encoding="utf-8")))


def on_terminal(command, columns=100, watch=lambda output: None, **variables):
    """What a command writes to a terminal. `watch` sees the output so far, each time it grows."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "", **variables}
    output = b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while more := os.read(ours, 4096):
                output += more
                watch(output.decode(errors="replace"))
    os.close(ours)
    return output.decode()


def commands_in(log):
    """The lines that the runner of GitHub Actions would obey."""
    lines = re.split(r"[\r\n]", log)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def exhaustive(*values):
    """Parameters that only `make test-all` runs."""
    return [pytest.param(value, marks=pytest.mark.exhaustive) for value in values]


def long(*values):
    """Parameters that `make test` leaves to `make test-long`."""
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


@pytest.fixture
def fresh_compiler():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


@pytest.fixture
def actions(monkeypatch, tmp_path):
    """The environment of a step of GitHub Actions. Gives the path of its summary."""
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    return tmp_path / "summary.md"


def pytest_configure(config):
    os.environ.pop("GRADSAN_PYTHON", None)  # Each test names its own.
    os.environ.pop("GITHUB_ACTIONS", None)  # Planted faults are not for the runner.
    if STAND_IN not in os.environ and fork_server.is_possible():
        server = contextlib.ExitStack()
        os.environ[STAND_IN] = server.enter_context(fork_server.serving())
        config.add_cleanup(server.close)


def pytest_collection_finish():
    """Spares each later collection the walk through PyTorch's modules."""
    gc.collect()
    gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton's binding takes its own objects for leaks


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    is_real = any(map(item.get_closest_marker, ("real_process", "launchers")))
    stand_in = None if is_real else os.getenv(STAND_IN)
    with mock.patch.object(sys, "executable", stand_in or sys.executable):
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Runs the executable, adding `--json` unless it is given. In `env`, None unsets a variable."""
    folder = tmp_path_factory.mktemp("reports")
    numbers = itertools.count()

    def run(*args, env=None, cwd=None, python=None, executable=EXECUTABLE):
        words = [os.fspath(arg) if isinstance(arg, os.PathLike) else str(arg) for arg in args]
        named = [word.removeprefix("--json=") for word in words if word.startswith("--json=")]
        named += [value for flag, value in itertools.pairwise(words) if flag == "--json"]
        path = Path(cwd or ".", named[0]) if named else folder / f"{next(numbers)}.json"
        if not named and words and words[0] in COMMANDS - {"record"}:
            words[1:1] = ["--json", str(path)]
        variables = {**os.environ, "GRADSAN_PYTHON": python or sys.executable, **(env or {})}
        done = subprocess.run(
            [executable, *words],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        # After a refusal, a file that the test named may be anything but a report.
        wrote = path.is_file() and not (named and done.returncode == 2)
        return Result(
            done.returncode, done.stdout, done.stderr, read_report(path) if wrote else None
        )

    return run
