"""Prints on the process's own stderr, beside a script that may have redirected or closed it."""

import contextlib
import os
import sys
from typing import Any

from gradsan import _report
from gradsan._native import encode_json
from gradsan._report import Finding, Hazard, Report

_STDERR = 2
# These wait for the report, to keep a training log readable.
_DETAILS = ("path", "kernels", "known")


def say(text: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as stderr:
        stderr.write(text.encode(errors="replace"))


def _style() -> dict[str, Any]:
    """By the rules of the executable."""
    terminal = os.isatty(_STDERR)
    stated = os.environ.get("COLUMNS", "")
    width = int(stated) if stated.isdecimal() else 0
    if terminal and not width:
        width = os.get_terminal_size(_STDERR).columns
    plain = os.environ.get("TERM") == "dumb" or os.environ.get("NO_COLOR")
    return {"width": width and min(max(width, 20), 1000), "colour": terminal and not plain}


def announce(entry: Finding | Hazard) -> None:
    if isinstance(entry, Finding):
        what = f"{'fault' if entry.verdict == 'fault' else 'warning'} at step {entry.step}"
    else:
        what = f"warning at step {entry.growing_since}: a hazard is growing towards a fault"
    where = "" if entry.rank is None else f" (rank {entry.rank})"
    brief = {key: value for key, value in entry.to_dict().items() if key not in _DETAILS}
    text = _report._rendered(_report._render_cause, encode_json(brief), **_style())
    say(f"\ngradsan{where}: {what}\n{text}")


def show(report: Report) -> None:
    content = (encode_json(report.to_dict()), _report._TEXT)
    say("\n" + _report._rendered(_report._render_report, *content, **_style()))
