"""Joins a `gradsan run` where a script has replaced PYTHONPATH, and so hidden our sitecustomize.

PyTorch calls this at each import. It lies outside the package, so as to load nothing else.
"""

import contextlib
import os
import sys
from typing import Any


def _run_startup(folder: str) -> dict[str, Any]:
    import runpy

    return runpy.run_path(os.path.join(folder, "sitecustomize.py"))


def join() -> None:
    if os.environ.get("GRADSAN_GUARDED") and not os.access("/proc/gradsan-guard", os.F_OK):
        _run_startup(os.path.join(os.path.dirname(__file__), "gradsan", "startup"))  # It refuses.
    job = os.environ.get("GRADSAN_JOB")
    if not job or sys.flags.ignore_environment or "gradsan.worker.watched_process" in sys.modules:
        return
    with contextlib.suppress(OSError), open(os.path.join(job, "startup"), "rb") as startup:
        names = _run_startup(os.fsdecode(startup.read()))
        names["join"]()
        names["announce"](sys.modules["torch"])
