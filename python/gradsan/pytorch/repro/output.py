"""Puts a reproducer's files in a folder, and runs them in a process of their own."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch

from gradsan.base.staging import staged
from gradsan.pytorch.export.graph_source import settings_code
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.repro.script import CASE_FOLDER, TENSOR_FILE, Source

SCRIPT, TEST, ISSUE = "repro.py", "test_regression.py", "issue.md"

_WITH_BACKEND = """plain = torch.compile
torch.compile = lambda f, mode=None, options=None, **more: plain(f, **more | {{"backend": {!r}}})"""
_NO_CACHES = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
_RUN_SCRIPT = "runpy.run_path(sys.argv[1], run_name='__main__')"


def _copies(source: Source) -> dict[str, Path]:
    return {f"{CASE_FOLDER}/{name}": Path(path) for name, path in source.copies.items()}


def _names(source: Source, texts: Mapping[str, str]) -> list[str]:
    return [*texts, *([TENSOR_FILE] if source.tensors else []), *_copies(source)]


def write_sources(folder: Path, source: Source, texts: Mapping[str, str]) -> list[str]:
    """Makes all the files aside, moves each into place, and returns their names."""
    copies, names = _copies(source), _names(source, texts)
    with staged(folder, names) as staging:
        for name, text in texts.items():
            (staging / name).write_text(text, encoding="utf-8")
        for name, original in copies.items():
            shutil.copyfile(original, staging / name)
        if source.tensors:
            # A view would bring the whole of its storage.
            tensors = {k: v.contiguous().to("cpu", copy=True) for k, v in source.tensors.items()}
            torch.save(tensors, staging / TENSOR_FILE)
    return names


class Output:
    """The user's folder. A file that this run replaces comes back if its own is withdrawn."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[str] = []
        self._displaced: dict[str, bytes] = {}

    def replace(self, source: Source, texts: Mapping[str, str]) -> None:
        for name in set(_names(source, texts)) - set(self.files):
            if (self.folder / name).is_file():
                self._displaced[name] = (self.folder / name).read_bytes()
        written = write_sources(self.folder, source, texts)
        self._remove(set(self.files) - set(written))
        self.files = written

    def withdraw(self) -> None:
        self._remove(set(self.files))
        self.files = []

    def _remove(self, names: set[str]) -> None:
        for name in names:
            if name in self._displaced:
                (self.folder / name).write_bytes(self._displaced.pop(name))
                continue
            (self.folder / name).unlink(missing_ok=True)
            for parent in list(Path(name).parents)[:-1]:
                with contextlib.suppress(OSError):  # it holds something else
                    (self.folder / parent).rmdir()

    def leftovers(self) -> list[str]:
        """What an earlier run left in the folder that may hold the user's data."""
        current = {Path(name).parts[0] for name in self.files}
        names = (name for name in (TENSOR_FILE, CASE_FOLDER) if name not in current)
        return [name for name in names if (self.folder / name).exists()]

    def run(
        self, cwd: Path, cure: Variant | None = None, *, caching: bool
    ) -> tuple[int | None, str]:
        """The script's status and figures; or None and its last words, if it did not get so far.

        It leaves the user's graph caches alone: with `caching` it gets empty ones, under `cwd`.
        """
        variables = (
            {"TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=cwd)} if caching else _NO_CACHES
        )
        command = [sys.executable, "-B"]
        if cure is not None:
            lines = ["import runpy, sys, torch", *settings_code(cure)]
            lines += [_WITH_BACKEND.format(cure.backend)] if cure.backend else []
            command += ["-c", "\n".join([*lines, _RUN_SCRIPT])]
        done = subprocess.run(
            [*command, self.folder / SCRIPT],
            cwd=cwd,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        for line in reversed(done.stdout.splitlines()):
            if f"{torch.__version__} " in line and ", limit " in line:
                return done.returncode, line
        return None, "".join(done.stderr.strip().splitlines()[-1:])
