"""Prints on the process's own stderr, beside a script that may have redirected or closed it."""

import contextlib
import sys

from gradsan.core.native import Entry, NativeError
from gradsan.core.render import (
    Format,
    render_cause,
    render_report,
    tell_actions,
    terminal_width,
    wants_colour,
)
from gradsan.reports.report import Finding, Hazard

_STDERR = 2
# These wait for the report, to keep a training log readable.
_DETAILS = ("path", "kernels", "known")


def say(text: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    with contextlib.suppress(OSError), open(_STDERR, "wb", closefd=False) as stderr:
        stderr.write(text.encode(errors="replace"))


def _style() -> tuple[int, bool]:
    return terminal_width(_STDERR), wants_colour(_STDERR)


def announce(entry: Finding | Hazard) -> None:
    if isinstance(entry, Finding):
        what = (
            f"{'fault' if entry.verdict == 'fault' else 'warning'} at step {entry.optimizer_step}"
        )
    else:
        step = entry.growing_since_optimizer_step
        what = f"warning at step {step}: a hazard is growing towards a fault"
    where = "" if entry.rank is None else f" (rank {entry.rank})"
    brief = {key: value for key, value in entry.to_dict().items() if key not in _DETAILS}
    say(f"\ngradsan{where}: {what}\n{render_cause(brief, *_style())}")


def show(report: Entry) -> None:
    say("\n" + render_report(report, Format.TEXT, *_style()))
    annotate(report)


def annotate(report: Entry) -> None:
    """Under GitHub Actions, gives the runner the findings and the step's summary."""
    with contextlib.suppress(NativeError):
        say(tell_actions(report))
