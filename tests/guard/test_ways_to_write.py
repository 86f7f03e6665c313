"""Real programs under the file guard. tests/c/test_guard.c has the system calls one by one."""

import ctypes
import errno
import os
import platform
import sqlite3
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from folders import untouched

from gradsan.core.native import EXECUTABLE

pytestmark = pytest.mark.real_process

CALLS = {
    "x86_64": {"seccomp": 317, "ptrace": 101, "unshare": 272, "kcmp": 312, "read_memory": 310},
    "aarch64": {"seccomp": 277, "ptrace": 117, "unshare": 97, "kcmp": 272, "read_memory": 270},
}[platform.machine()]
CALLS |= {"write_memory": CALLS["read_memory"] + 1, "pidfd_getfd": 438}
IN_A_CONTAINER = ("unshare", "kcmp", "pidfd_getfd", "read_memory", "write_memory")


def forbidding(*names):
    """What makes a child's kernel refuse these calls, as a container's profile does."""
    steps = [(0x20, 0, 0, 0)]
    for name in names:
        steps += [(0x15, 0, 1, CALLS[name]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    code = b"".join(struct.pack("HBBI", *step) for step in [*steps, (0x06, 0, 0, 0x7FFF0000)])

    def install():
        libc, kept = ctypes.CDLL(None), ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(steps) + 1, ctypes.addressof(kept))
        assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, program, 0, 0) == 0

    return install


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    (tmp_path / "project/data/old").write_text("old\n")
    (tmp_path / "project/data/run").write_text("#!/bin/sh\necho ran\n")
    (tmp_path / "project/data/run").chmod(0o755)
    with sqlite3.connect(tmp_path / "project/runs.db") as runs:
        runs.executescript("create table runs(n); insert into runs values (1)")
    return tmp_path / "project"


def guarded(project, *command, **options):
    store = project.parent / "store"
    store.mkdir(exist_ok=True)
    with untouched(project):
        done = subprocess.run(
            [EXECUTABLE, "--guard", store, "--", *command],
            cwd=project,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )
    assert not {path.name for path in store.iterdir()} - {"refusal"}
    return done


def python(source):
    return sys.executable, "-c", textwrap.dedent(source)


PROGRAMS = {
    "shell": (
        "sh",
        "-ec",
        """cp -a data copy; echo new >> data/old; sed -i s/old/was/ data/old; mv data moved
        tar cf all.tar moved copy; rm -r moved copy; mkdir data; tar xf all.tar -C data
        test "$(find . -name old | sort | xargs cat)" = "$(printf 'old\\nwas\\nnew')"
        chmod -R go= .; cd data/moved; test "$(basename "$(pwd -P)")" = moved; ls -l ../..""",
    ),
    "own programs": (
        "sh",
        "-ec",
        """printf '#!/bin/sh\\ncat "$(dirname "$0")/old"' > data/show; chmod +x data/show
        test "$(data/show)" = old
        echo 'int main(void) { return 7; }' > seven.c; cc seven.c -o seven
        ./seven || test $? = 7
        mkfifo pipe; echo through > pipe & test "$(cat pipe)" = through""",
    ),
    "sqlite": python("""
        import sqlite3
        first, second = sqlite3.connect("runs.db"), sqlite3.connect("runs.db")
        first.executescript("pragma journal_mode=wal; insert into runs values (2)")
        assert second.execute("select sum(n) from runs").fetchone() == (3,)"""),
    "mmap": python("""
        import numpy as np
        np.memmap("data/old")[0] = ord("c")
        assert open("data/old").read() == "cld\\n" """),
    "rust": python("""
        import numpy as np
        from safetensors.numpy import load_file, save_file
        save_file({"w": np.ones(2)}, "data/old")
        assert load_file("data/old")["w"].sum() == 2"""),
    "own module": python("""
        import importlib.util
        assert not importlib.util.find_spec("made")
        open("made.py", "w").write("VALUE = 3")
        import made
        assert made.VALUE == 3"""),
    "renamed script": (
        "sh",
        "-ec",
        'mv data moved; test "$(moved/run)" = ran',
    ),
    "signals from children": python("""
        import os, signal, subprocess
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for _ in range(150):
            with subprocess.Popen(["true"]):
                assert all(os.path.exists("data/old") for _ in range(40))"""),
    "multiprocessing": python("""
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        context = multiprocessing.get_context("forkserver")
        with context.Manager() as manager, context.Pool(1) as pool:
            values, memory = manager.list(), SharedMemory(create=True, size=1)
            pool.apply(values.append, (pool.apply(SharedMemory, (memory.name,)).size,))
            assert values[:] == [1]
            memory.unlink()"""),
}


@pytest.mark.parametrize("denied", [(), IN_A_CONTAINER], ids=["plain", "container"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_sees_its_writes_and_nobody_else_does(project, program, denied):
    done = guarded(project, *PROGRAMS[program], preexec_fn=forbidding(*denied))
    assert done.returncode == 0, done.stderr


def test_shared_memory_is_real_and_ends_with_the_run_and_a_saved_file_there_is_guarded(project):
    saved, mapped = (Path(f"/dev/shm/gradsan-test-{os.getpid()}-{kind}") for kind in "ab")
    saved.write_text("old")
    try:
        source = f"""
            import os
            open("{saved}", "r+").write("new"), open("{saved}", "w")
            os.open("{mapped}", os.O_RDWR | os.O_CREAT)"""
        assert guarded(project, *python(source)).returncode == 0
        assert saved.read_text() == "old" and not mapped.exists()
    finally:
        saved.unlink()


def test_caches_are_real_but_not_what_lies_beside_them(project, tmp_path):
    variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "TRITON_CACHE_DIR": "."}
    hub = tmp_path / ".cache/huggingface/hub"
    script = f"mkdir -p {hub}/models--a {hub}/mine; touch {hub}/models--a/weights here"
    assert guarded(project, "sh", "-ec", script, env=variables).returncode == 0
    assert [path.name for path in hub.rglob("*")] == ["models--a", "weights"]


@pytest.mark.parametrize(
    "variable", ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HF_HOME", "PYTHONPYCACHEPREFIX"]
)
def test_a_cache_that_is_a_whole_scratch_disk_is_guarded(project, tmp_path, variable):
    (tmp_path / "disk/datasets").mkdir(parents=True)
    (tmp_path / "disk/datasets/train.csv").write_text("1")
    variables = os.environ | {variable: str(tmp_path / "disk")}
    with untouched(tmp_path / "disk"):
        done = guarded(project, "rm", "-r", tmp_path / "disk/datasets", env=variables)
    assert done.returncode == 0


def test_bytecode_is_kept_in_a_folder_that_holds_nothing_else(project, tmp_path):
    variables = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path / "pyc")}
    variables["PYTHONDONTWRITEBYTECODE"] = ""
    for module in "colorsys", "graphlib":
        guarded(project, sys.executable, "-c", f"import {module}", env=variables)
        assert list((tmp_path / "pyc").rglob(f"{module}.*.pyc"))


def test_the_folder_above_a_cache_is_made_only_with_the_cache(project):
    variables = os.environ | {"TRITON_CACHE_DIR": "out/triton"}
    assert guarded(project, "mkdir", "out", env=variables).returncode == 0


def test_without_ptrace_it_stops_only_where_it_needs_that(project):
    script = "echo new > data/old; mkdir made; echo so far; cd made; echo too far"
    done = guarded(project, "sh", "-ec", script, preexec_fn=forbidding("ptrace"))
    assert (done.returncode, done.stdout) == (2, "so far\n")
    assert f"{project}/made" in done.stderr and "--writable" in done.stderr


@pytest.mark.parametrize("command", ["check", "fix", "converge", "versions"])
def test_where_there_can_be_no_guard_nothing_runs(project, command):
    (project / "train.py").write_text("open('data/old', 'w')\n")
    with untouched(project):
        done = subprocess.run(
            [EXECUTABLE, command, "--script", "train.py"],
            cwd=project,
            env=os.environ | {"GRADSAN_PYTHON": sys.executable},
            preexec_fn=forbidding("seccomp"),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 2 and "seccomp" in done.stderr and "--writable /" in done.stderr
