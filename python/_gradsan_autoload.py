"""Joins a `gradsan run` where a script has replaced PYTHONPATH, and so hidden our sitecustomize.

PyTorch calls this at each import. It lies outside the package, so as to load nothing else.
"""

import contextlib
import os
import sys


def join() -> None:
    job = os.environ.get("GRADSAN_JOB")
    if not job or sys.flags.ignore_environment or "gradsan.worker.member" in sys.modules:
        return
    import runpy

    with contextlib.suppress(OSError), open(os.path.join(job, "startup"), "rb") as startup:
        names = runpy.run_path(os.path.join(os.fsdecode(startup.read()), "sitecustomize.py"))
        names["join"]()
        names["announce"](sys.modules["torch"])
