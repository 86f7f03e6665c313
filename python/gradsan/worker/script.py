"""Runs a script or a module in this process, as `python SCRIPT` and `python -m MODULE` do."""

import atexit
import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Sequence
from types import ModuleType, TracebackType
from typing import NoReturn

from gradsan.core.native import PACKAGE

INTERRUPTED = -signal.SIGINT
_PACKAGE = f"{PACKAGE}{os.sep}"
_STATUSES = 256
# Our own main module, whose functions are still running.
_replaced: list[ModuleType] = []


def enter_folder_of(script: str | None) -> None:
    """Puts first on the module path what Python would, for the script or else for a module."""
    if script is not None and pkgutil.get_importer(os.path.abspath(script)) is not None:
        sys.path.insert(0, os.path.abspath(script))
    elif not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)) if script else os.getcwd())


def _execute(script: str | None, module: str | None) -> None:
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    if script is None or pkgutil.get_importer(os.path.abspath(script)) is not None:
        # A folder or an archive is run by its module `__main__`.
        runpy._run_module_as_main(module or "__main__", script is None)  # type: ignore[attr-defined]
        return
    path = os.path.join(os.getcwd(), script)
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        entry.tb_next, traceback = traceback, entry
    return traceback


def _status_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) % _STATUSES
    print(request.code, file=sys.stderr)
    return 1


def run_script(script: str | None, module: str | None, arguments: Sequence[str]) -> int:
    """Returns the exit status, or INTERRUPTED, once threads and exit handlers have ended too.

    An uncaught exception is shown as Python shows it.
    """
    sys.argv = [script or "-m", *arguments]
    status, uncaught = 0, None
    try:
        _execute(script, module)
    except SystemExit as request:
        status = _status_of(request)
    except BaseException as error:
        status = INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
        uncaught = error.with_traceback(_without_our_frames(error.__traceback__))
    if uncaught is not None:
        sys.last_value = uncaught
        sys.excepthook(type(uncaught), uncaught, uncaught.__traceback__)
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        status = INTERRUPTED
    atexit._run_exitfuncs()
    return status


def leave(status: int) -> NoReturn:
    """Exits in good order. After Ctrl-C, Python then ends itself by that signal."""
    if status == INTERRUPTED:
        sys.excepthook = lambda *shown_already: None
        raise KeyboardInterrupt
    sys.exit(status)
