"""Checks one case of the catalogue."""

import contextlib
import os
import pkgutil
from typing import Any

from gradsan.commands.subjects import open_case
from gradsan.pytorch.internals.forking import share_machine
from gradsan.reports import catalogue
from gradsan.worker.job import Job


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def main(job: Job) -> dict[str, Any]:
    entry = catalogue.entry(job.options["id"])
    if missing := [name for name in entry.get("needs", ()) if not _exists(name)]:
        return {"missing": missing}
    share_machine(job.scratch)
    # Some cases let this variable shrink their fault, and an audit must not depend on it.
    os.environ.pop("OFFSET", None)
    with contextlib.ExitStack() as stack:
        return open_case(job, str(catalogue.case_of(entry)), stack).check_variant().report()
