"""The Python side of a command: reads the job, calls the command and stores how it ended.

src/run/worker.h describes the arguments, and the files in FOLDER. That is empty for `run`, which
nobody supervises.
"""

import faulthandler
import importlib
import importlib.util
import os
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gradsan.base.errors import PrivateNameError, UsageError, naming_what_is_missing
from gradsan.base.observer import Observer
from gradsan.base.shield import CHECK_SECONDS, time_limit
from gradsan.core.experiment import conduct
from gradsan.core.native import encode_json
from gradsan.core.secrets import masked
from gradsan.worker.case_file import refuse_script
from gradsan.worker.script_options import describe_script, writable_folders

_EXIT_USAGE = 2
_DECIDE_ABOUT_TORCH_THEMSELVES = {"audit", "demo", "index", "run", "versions", "tasks.version"}
_DECIDE_ABOUT_TORCH_THEMSELVES |= {"compare", "record"}
_ON_A_SCRIPT = ("check", "fix", "converge", "repro", "versions")
_ADVICE = "or set GRADSAN_PYTHON to the interpreter that you train with"
_PARSERS: dict[str, Callable[[str], object]] = {"str": str, "int": int, "float": float}


class MissingTorchError(UsageError):
    """The interpreter has no PyTorch that can be imported."""


class Job(Observer):
    """One command's options, and its way to tell the executable how far it has come."""

    def __init__(self, command: str, options: dict[str, Any], folder: Path | None = None) -> None:
        self.command = command
        self.options = options
        self.words: list[str] = []  # the options as they were passed, for tasks
        self._folder = folder
        self._lock = threading.Lock()
        self.reword: Callable[[dict[str, Any]], dict[str, Any]] = lambda report: report

    @property
    def scratch(self) -> Path:
        """A temporary folder, which the executable removes."""
        if self._folder is None:
            raise RuntimeError(f"`{self.command}` has no scratch folder")
        scratch = self._folder / "scratch"
        scratch.mkdir(exist_ok=True)
        return scratch

    def progress(self, message: str, *, compiled: bool = False) -> None:
        """Says what is being done, as a phrase such as "compiling the model".

        `compiled` says that the compiler or compiled code is running, so that a crash or a hang is
        not the fault of the user's eager program.
        """
        self._store_note("progress", "compiled" if compiled else "eager", message)

    def begin_run(self, doing: str, count: str) -> None:
        """`count` says which run this is and how many are left. Each new one is a line of a log."""
        self.progress(doing, compiled=True)
        self._store_note("run", count, doing)

    def publish(self, report: dict[str, Any]) -> None:
        """Stores the report so far, which the user gets, marked as partial, if the command is cut
        short."""
        self._store("report", encode_json(self.reword(report)))

    def _store_note(self, name: str, kind: str, message: str) -> None:
        self._store(name, f"{kind}\n{message}".encode(errors="replace"))

    def _store(self, name: str, content: bytes) -> None:
        if self._folder is None:
            return
        with self._lock:
            partial = self._folder / f"{name}.partial"
            partial.write_bytes(content)
            partial.replace(self._folder / name)


def find_torch() -> None:
    """Raises a MissingTorchError that says what to do, unless PyTorch is installed."""
    if importlib.util.find_spec("torch") is None:
        raise MissingTorchError(
            f"PyTorch is not installed for {sys.executable}. "
            f"Run `{sys.executable} -m pip install torch`, {_ADVICE}."
        )


def require_torch() -> None:
    """Imports PyTorch, or raises a MissingTorchError that says what to do."""
    find_torch()
    try:
        importlib.import_module("torch")
    except Exception as cause:
        raise MissingTorchError(
            f"{sys.executable} cannot import PyTorch ({cause}). Install it again, {_ADVICE}."
        ) from None


def _parse_options(words: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"case": None, "device": None, "seed": None, "strict": False}
    for word in words:
        declaration, given, value = word.partition("=")
        name, kind = declaration.replace("-", "_").split(":")
        if kind == "list":
            options.setdefault(name, []).extend([value] if given else [])
        elif kind == "bool":
            options[name] = bool(given)
        else:
            options[name] = _PARSERS[kind](value) if given else None
    return options


def _where_writes_go(options: dict[str, Any]) -> str:
    if "/" in writable_folders(options):
        return "will run several times, and really write and delete files each time."
    kept = f", except below {', '.join(options['writable'])}" if options["writable"] else ""
    return f"will run several times. Your files stay as they are{kept}."


def _look_at_subject(job: Job) -> None:
    """Before any of the user's code runs."""
    options = job.options
    if job.command not in _ON_A_SCRIPT:
        return
    if options["script"] is None:
        for path in filter(None, map(options.get, ("case", "same_as"))):
            refuse_script(job.command, path)
        if options["steps"] and job.command != "converge":
            raise UsageError("--steps counts the optimizer steps of a script, and needs --script.")
        if options["writable"]:
            raise UsageError("--writable says where a script may write, and needs --script.")
    elif options["device"]:
        raise UsageError("--device does not go with --script, as the script chooses its own.")
    elif options.get("same_as"):
        raise UsageError("--same-as compares two cases, and does not go with --script.")
    elif not (os.path.exists(options["script"]) or shutil.which(options["script"])):
        raise UsageError(f"cannot read {options['script']}: no such file.")
    else:
        conduct("guard", {"script": describe_script(options, job.scratch)}, job)
        print(f"gradsan: {options['script']} {_where_writes_go(options)}", file=sys.stderr)


@naming_what_is_missing()
def _call(job: Job) -> Any:
    try:
        time_limit(CHECK_SECONDS)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    _look_at_subject(job)
    if job.options.get("script") and job.command in ("check", "fix", "converge"):
        find_torch()  # Only the script needs to import it.
    elif job.command not in _DECIDE_ABOUT_TORCH_THEMSELVES:
        require_torch()
        importlib.import_module("gradsan.pytorch.backend.backend").register()
        if job.options["case"]:
            origins = importlib.import_module("gradsan.pytorch.export.origins")
            job.reword = origins.Origins(job.options["case"]).translate
    command = importlib.import_module(f"gradsan.commands.{job.command}")
    job.progress(f"starting `{job.command}`")
    return command.main(job)


def _work_supervised(job: Job) -> None:
    faulthandler.enable()
    try:
        job.publish(_call(job))
        outcome, message = "done", ""
    except MissingTorchError as error:
        outcome, message = "missing", str(error)
    except (UsageError, PrivateNameError) as error:
        outcome, message = "usage", str(error)
    except KeyboardInterrupt:
        # The executable asked for this and tells the user. Exit handlers still get to clean up.
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        sys.stderr.write(masked(traceback.format_exc()))
        outcome, message = "bug", f"{type(error).__name__}: {error}"
    job._store_note("outcome", outcome, message)


def main(arguments: list[str]) -> None:
    """Runs the command that the executable described in `arguments`."""
    command, folder, *words = arguments
    job = Job(command, _parse_options(words), Path(os.path.abspath(folder)) if folder else None)
    job.words = words
    if folder:
        # A user's program that parses the command line must not find ours.
        sys.argv = [job.options["case"] or "gradsan"]
        _work_supervised(job)
        return
    try:
        _call(job)
    except (UsageError, PrivateNameError) as error:
        print(masked(f"gradsan: {error}"), file=sys.stderr)
        sys.exit(_EXIT_USAGE)
