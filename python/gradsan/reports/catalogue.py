"""The catalogue of known faults that ships in the package."""

import functools
import json
from pathlib import Path
from typing import Any

from gradsan.core.native import PACKAGE

FOLDER = PACKAGE / "catalogue"
_MOST_LINKS = 2


@functools.cache
def entries() -> list[dict[str, Any]]:
    return list(json.loads((FOLDER / "catalogue.json").read_text(encoding="utf-8")))


def entry(name: str) -> dict[str, Any]:
    return next(record for record in entries() if record["id"] == name)


def measured_versions() -> set[str]:
    """The releases of PyTorch on which gradsan is known to find faults."""
    return {run["torch"] for record in entries() for run in record["measured"] if run["present"]}


def case_of(record: dict[str, Any]) -> Path:
    return FOLDER / f"{record['id']}.py"


def known_faults(mechanism: str | None) -> list[dict[str, str]]:
    """One entry for each public report of this mechanism."""
    matching = [entry for entry in entries() if mechanism and entry["mechanism"] == mechanism]
    by_url = {url: entry["id"] for entry in reversed(matching) for url in entry["urls"][:1]}
    return [{"id": name, "url": url} for url, name in by_url.items()][:_MOST_LINKS]


def link_known_faults(report: dict[str, Any]) -> dict[str, Any]:
    """Points each finding of the report to the catalogue's entries with its mechanism."""
    for finding in report["findings"]:
        if known := known_faults(finding["mechanism"]):
            finding["known"] = known
    return report
