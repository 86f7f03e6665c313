"""Hands reproducers to src/repro/output.h, and runs them in a process of their own."""

import dataclasses
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from gradsan.base.errors import UsageError
from gradsan.core import render
from gradsan.core.experiment import spell
from gradsan.core.native import Entry, NativeError, owned
from gradsan.pytorch.export.graph_source import settings_code
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.repro.script import SCRIPT, Learnt, Reproducer

_WITH_BACKEND = """plain = torch.compile
torch.compile = lambda f, mode=None, options=None, **more: plain(f, **more | {{"backend": {!r}}})"""
_NO_CACHES = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
_RUN_SCRIPT = "runpy.run_path(sys.argv[1], run_name='__main__')"
_LEFTOVER = "The folder also holds {} from an earlier run, which may have your weights or data."


class Output:
    """The user's folder, and what the report says of it."""

    def __init__(self, folder: str, subject: str, scratch: Path, *, is_case: bool) -> None:
        self.folder, self._scratch = Path(os.path.abspath(folder)), scratch
        try:
            handle = render.new_output(self.folder, os.path.abspath(subject), is_case, scratch)
        except NativeError as error:
            raise UsageError(f"{error}.") from None
        self._handle = owned(self, handle, render.free_output)
        self._empty = {"directory": folder, "files": [], "shrunk": False}
        self.summary: Entry = self._empty
        self.notes: list[str] = []
        self._description: Entry = {}

    def added_to(self, report: Entry) -> Entry:
        notes = [*(report.get("notes") or ()), *self.notes]
        return report | {"command": "repro", "repro": self.summary, "notes": notes}

    def replace(self, reproducer: Reproducer, report: Entry, learnt: Learnt, size: Entry) -> None:
        source = reproducer.source
        self._description = {
            "code": source.code,
            "imports": source.imports,
            "originals": [
                {"name": spell(k), "path": spell(v)} for k, v in source.originals.items()
            ],
            "oracle": reproducer.oracle and reproducer.oracle.described(),
            "report": report,
            "system": platform.platform(),
            "learnt": dataclasses.asdict(learnt),
        }
        try:
            if source.tensors:
                self._description["tensors"] = spell(source.save_tensors(self._scratch))
        except (OSError, RuntimeError) as error:
            message = f"cannot write to {self._scratch}: {error}. Set TMPDIR to a folder with room."
            raise UsageError(message) from None
        try:
            written = render.replace_output(self._handle, self._description)
        except NativeError as error:
            raise UsageError(f"cannot write to {self.folder}: {error}") from None
        self.summary = self._empty | size | written

    def close(self, *, is_confirmed: bool) -> None:
        """A reproducer that was not confirmed is withdrawn."""
        if not is_confirmed:
            render.withdraw_output(self._handle)
            self.summary = self._empty
        self.notes += map(_LEFTOVER.format, render.leftovers_in_output(self._handle))

    def shows_fault(self, learnt: Learnt, *, caching: bool = False) -> bool:
        status, printed = self.run(caching=caching)
        if status == 1:
            learnt.printed = printed
        else:
            self.notes.append(f"A reproducer was set aside, as by itself it gave: {printed}")
        return status == 1

    def run(self, cure: Variant | None = None, *, caching: bool) -> tuple[int | None, str]:
        """The script's status and figures; or None and its last words, if it did not get so far.

        It leaves the user's graph caches alone: with `caching` it gets empty ones of its own.
        If anything is withheld, it runs in a private copy that has it all, as its user's will.
        """
        command = [sys.executable, "-B"]
        if cure is not None:
            lines = ["import runpy, sys, torch", *settings_code(cure)]
            lines += [_WITH_BACKEND.format(cure.backend)] if cure.backend else []
            command += ["-c", "\n".join([*lines, _RUN_SCRIPT])]
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as private:
            folder, caches = self.folder, {"TORCHINDUCTOR_CACHE_DIR": f"{private}/caches"}
            if self.summary.keys() & {"left_out", "masked"}:
                render.write_whole(self._description, folder := Path(private, "whole"))
            done = subprocess.run(
                [*command, folder / SCRIPT],
                cwd=self._scratch,
                env=os.environ | (caches if caching else _NO_CACHES),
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
