"""How a report speaks of what the `step` check finds."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from gradsan.core.graph import Site
from gradsan.core.judge import Label, Trial, Verdict
from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.blame import site_entry
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.graph.sites import is_library_file, is_users_file, site_at
from gradsan.pytorch.internals.taps.frames import running_frames

Line = tuple[str, int]
_NAMES_TOLD = 3


def users_line(frames: Iterable[Any] = ()) -> Line | None:
    """The innermost of the user's own that is running, or else that of a library."""
    frames = frames or running_frames()
    theirs = (one for one in frames if not one.f_globals.get("__name__", "").startswith("gradsan."))
    lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in theirs]
    outside = [line for line in lines if not is_library_file(line[0])]
    return next((line for line in outside if is_users_file(line[0])), next(iter(outside), None))


def cause_at(line: Line | None, mechanism: str, message: str) -> Entry:
    site: Site | None = line and site_at(*line)
    return {"mechanism": mechanism, "message": message} | site_entry(site)


def label_of(name: str, kind: str = "gradient") -> Label:
    """It is listed only if it is wrong."""
    return Label(name, kind, internal=True)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_TOLD} more" * (len(names) > _NAMES_TOLD)
    return ", ".join(names[:_NAMES_TOLD]) + more


def likeness(tensor: Tensor) -> tuple[Any, tuple[int, ...]]:
    """Its dtype and shape, as a trial takes them."""
    return tensor.dtype, tuple(tensor.shape)


def declared(
    named: dict[str, Any],
    note: str,
    step: int,
    cause: Entry,
    verdict: Verdict = Verdict.WARN,
    kind: str = "gradient",
) -> Judged:
    """A finding that needs no figures. `named` gives each parameter's likeness."""
    trial = Trial(dtype_code("float32"))
    for name, like in named.items():
        trial.declare(trial.add(label_of(name, kind), *like), note, verdict)
    return Judged(trial, step, cause)
