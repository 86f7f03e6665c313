"""The catalogue of known faults that ships in the package."""

import functools
import json
from pathlib import Path
from typing import Any

from gradsan.core.conclusions import known_faults
from gradsan.core.native import PACKAGE

FOLDER = PACKAGE / "catalogue"
FILE = FOLDER / "catalogue.json"


@functools.cache
def entries() -> list[dict[str, Any]]:
    return list(json.loads(FILE.read_text(encoding="utf-8")))


def entry(name: str) -> dict[str, Any]:
    return next(record for record in entries() if record["id"] == name)


def measured_versions() -> set[str]:
    """The releases of PyTorch on which gradsan is known to find faults."""
    return {run["torch"] for record in entries() for run in record["measured"] if run["present"]}


def case_of(record: dict[str, Any]) -> Path:
    return FOLDER / f"{record['id']}.py"


def link_known_faults(report: dict[str, Any]) -> dict[str, Any]:
    """Points each finding of the report to the catalogue's entries with its mechanism."""
    for finding in report["findings"]:
        if finding["mechanism"] and (known := known_faults(FILE, finding["mechanism"])):
            finding["known"] = known
    return report
