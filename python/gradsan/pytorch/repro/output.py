"""Puts a reproducer's files in a folder, and runs them in a process of their own."""

import contextlib
import dataclasses
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch

from gradsan.core.native import Entry
from gradsan.core.secrets import Syntax, masked
from gradsan.pytorch.export.graph_program import TENSOR_FILE as DUMPED_TENSORS
from gradsan.pytorch.export.graph_source import settings_code
from gradsan.pytorch.export.own_files import record, replacing, require_replaceable, restrict
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.repro.copies import Copies
from gradsan.pytorch.repro.script import CASE_FOLDER, TENSOR_FILE, Source

SCRIPT, TEST, ISSUE = "repro.py", "test_regression.py", "issue.md"

_WITH_BACKEND = """plain = torch.compile
torch.compile = lambda f, mode=None, options=None, **more: plain(f, **more | {{"backend": {!r}}})"""
_NO_CACHES = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
_RUN_SCRIPT = "runpy.run_path(sys.argv[1], run_name='__main__')"


def _copies(source: Source) -> dict[str, Path]:
    return {f"{CASE_FOLDER}/{name}": Path(path) for name, path in source.copies.included.items()}


def _names(source: Source, texts: Mapping[str, str]) -> list[str]:
    return [*texts, *([TENSOR_FILE] if source.tensors else []), *_copies(source)]


def write_sources(
    folder: Path, source: Source, texts: Mapping[str, str], case: Path | None = None
) -> list[str]:
    """Makes all the files aside, moves each into place, and returns their names.

    None is more readable than the file that it copies, or than the `case` that it comes from.
    """
    names = _names(source, texts)
    with replacing(folder, names) as staging:
        for name, text in texts.items():
            (staging / name).write_text(text, encoding="utf-8")
        for name, original in source.copies.included.items():
            copy = staging / CASE_FOLDER / name
            if name in source.copies.masked:
                copy.write_bytes(source.copies.masked[name])
            else:
                shutil.copyfile(original, copy)
            restrict(copy, original)
        if source.tensors:
            # A view would bring the whole of its storage.
            tensors = {k: v.contiguous().to("cpu", copy=True) for k, v in source.tensors.items()}
            torch.save(tensors, staging / TENSOR_FILE)
        if case is not None:
            for name in set(names) - set(_copies(source)):
                restrict(staging / name, case, spares=stat.S_IRWXU)
            for dumped in (DUMPED_TENSORS, TENSOR_FILE):
                restrict(staging / TENSOR_FILE, case.with_name(dumped), spares=stat.S_IRWXU)
    return names


class Output:
    """The user's folder. A file that this run replaces comes back if its own is withdrawn."""

    def __init__(self, folder: Path, case: Path | None = None) -> None:
        self.folder, self._case = folder, case
        self.files: list[str] = []
        self.withheld: Entry = {}  # the files that are `left_out`, and those that are `masked`
        self._displaced: dict[str, tuple[bytes, int]] = {}
        self._whole: tuple[Source, Mapping[str, str]] | None = None  # if anything is withheld

    def replace(self, source: Source, texts: Mapping[str, str]) -> None:
        names = _names(source, texts)
        require_replaceable(self.folder, names)
        for name in set(names) - set(self.files):
            if (path := self.folder / name).is_file():
                self._displaced[name] = (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
        # The issue has masked each of its parts, by that part's own syntax.
        safe = {k: text if k == ISSUE else masked(text, Syntax.PYTHON) for k, text in texts.items()}
        written = write_sources(self.folder, source, safe, self._case)
        self._remove(set(self.files) - set(written))
        self.files = written
        changed = [name for name in texts if safe[name] != texts[name]]
        withheld = {
            "left_out": [f"{CASE_FOLDER}/{name}" for name in source.copies.left_out],
            "masked": changed + [f"{CASE_FOLDER}/{name}" for name in source.copies.masked],
        }
        self.withheld = {key: files for key, files in withheld.items() if files}
        whole = dataclasses.replace(source, copies=Copies(source.copies.originals))
        self._whole = (whole, texts) if self.withheld else None

    def withdraw(self) -> None:
        self._remove(set(self.files))
        self.files, self.withheld, self._whole = [], {}, None

    def _remove(self, names: set[str]) -> None:
        for name in names:
            with contextlib.suppress(FileExistsError):  # The user has edited it meanwhile.
                require_replaceable(self.folder, [name])
                self._take_back(name)
        if names:
            record(self.folder, self.folder, [])

    def _take_back(self, name: str) -> None:
        if name in self._displaced:
            content, mode = self._displaced.pop(name)
            with replacing(self.folder, [name]) as staging:
                (staging / name).write_bytes(content)
                (staging / name).chmod(mode)
            return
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
        If anything is withheld, it runs in a private copy that has it all, as its user's will.
        """
        folder = self.folder
        if self._whole is not None:
            folder = Path(tempfile.mkdtemp(dir=cwd))
            write_sources(folder, *self._whole)
        variables = (
            {"TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=cwd)} if caching else _NO_CACHES
        )
        command = [sys.executable, "-B"]
        if cure is not None:
            lines = ["import runpy, sys, torch", *settings_code(cure)]
            lines += [_WITH_BACKEND.format(cure.backend)] if cure.backend else []
            command += ["-c", "\n".join([*lines, _RUN_SCRIPT])]
        done = subprocess.run(
            [*command, folder / SCRIPT],
            cwd=cwd,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if self._whole is not None:
            shutil.rmtree(folder, ignore_errors=True)
        for line in reversed(done.stdout.splitlines()):
            if f"{torch.__version__} " in line and ", limit " in line:
                return done.returncode, line
        return None, "".join(done.stderr.strip().splitlines()[-1:])
