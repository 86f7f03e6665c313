"""Other installs of PyTorch: making them, and keeping ours from leaking into them."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gradsan.base.errors import UsageError
from gradsan.base.staging import cache_folder

_VERSION = re.compile(r"\d+\.\d+(\.\d+((a|b|rc)\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?)?", re.ASCII)
_SOURCES = re.compile(r"UV_TORCH_BACKEND|(UV|PIP)_(\w*INDEX(_URL)?|FIND_LINKS)")
_LONGEST_COMPLAINT = 400


class InstallError(Exception):
    """An environment could not be made."""


def parse_versions(text: str) -> list[str]:
    """The versions in a list such as `2.10.0,2.14`, each once."""
    versions = [word.strip() for word in text.split(",")]
    for version in versions:
        if not _VERSION.fullmatch(version):
            raise UsageError(
                f"--torch: {version!r} is not a version. Give a list such as 2.10.0,2.14.1."
            )
    return list(dict.fromkeys(versions))


def _holds_packages(folder: str) -> bool:
    installed = os.path.basename(os.path.normpath(folder)) in ("site-packages", "dist-packages")
    return installed or os.path.isfile(os.path.join(folder, "torch", "__init__.py"))


def _holds_libtorch(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "libtorch.so"))


def foreign_variables() -> dict[str, str]:
    """Our environment for another interpreter. Paths to the user's own modules stay."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    for name, leaks in (("PYTHONPATH", _holds_packages), ("LD_LIBRARY_PATH", _holds_libtorch)):
        folders = variables.pop(name, "").split(os.pathsep)
        if kept := os.pathsep.join(folder for folder in folders if not leaks(folder)):
            variables[name] = kept
    return variables


def _recipes(folder: Path, version: str) -> Iterator[list[list[str]]]:
    """Each installer's commands, the quicker installer first."""
    python = str(folder / "bin" / "python")
    # PyTorch 2.10 needs setuptools to compile, but asks for it only from Python 3.12 on.
    packages = [f"torch=={version}{'.*' if version.count('.') == 1 else ''}", "numpy", "setuptools"]
    if uv := shutil.which("uv"):
        yield [
            [uv, "venv", "--quiet", "--python", sys.executable, str(folder)],
            [uv, "pip", "install", "--quiet", "--python", python, *packages],
        ]
    yield [
        [sys.executable, "-m", "venv", str(folder)],
        [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages],
    ]


def _first_complaint(commands: list[list[str]], scratch: Path) -> str | None:
    """Runs the commands until one fails, and returns the end of what that one said."""
    for command in commands:
        done = subprocess.run(
            command,
            env=foreign_variables() | {"TMPDIR": str(scratch)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        if done.returncode:
            said = " ".join(done.stdout.split())[-_LONGEST_COMPLAINT:]
            return said or f"{command[0]} exited with status {done.returncode}"
    return None


def _install(folder: Path, version: str, scratch: Path) -> None:
    complaint = None
    for commands in _recipes(folder, version):
        shutil.rmtree(folder, ignore_errors=True)
        if not (complaint := _first_complaint(commands, scratch)):
            return
    raise InstallError(f"cannot install torch {version}: {complaint}")


def provide(version: str, scratch: Path) -> str:
    """The interpreter of a cached environment with this PyTorch, which is made if need be."""
    name = f"torch-{version}-python{sys.version_info.major}.{sys.version_info.minor}"
    # These decide whether the build is for a CPU, or for which CUDA.
    if sources := sorted(item for item in os.environ.items() if _SOURCES.fullmatch(item[0])):
        name += "-" + hashlib.sha256(ascii(sources).encode()).hexdigest()[:8]
    folder = cache_folder() / name
    # An environment cannot be moved into place, so a file that is written last vouches for it.
    python, whole = folder / "bin" / "python", folder / "complete"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.parent / f"{name}.lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                if not (whole.exists() and python.exists()):
                    _install(folder, version, scratch)
                    whole.touch()
            finally:
                if not whole.exists():
                    shutil.rmtree(folder, ignore_errors=True)
    except OSError as cause:
        raise InstallError(f"cannot make {folder}: {cause.strerror}") from None
    return str(python)
