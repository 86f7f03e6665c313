"""The jobs that this process is a rank of: its launcher's, and that of each process group."""

import contextlib
import functools
import sys

from gradsan.core.job import launchers_job, launchers_place
from gradsan.core.native import Entry
from gradsan.pytorch.internals.hooks import job_ids
from gradsan.worker.ranks import agents_store

_groups: list[Entry] = []


def _note_group() -> None:
    group = job_ids.membership()
    if group.get("job") and group not in _groups:
        _groups.append(group)


@functools.cache
def follow_groups() -> None:
    job_ids.on_joining(_note_group)


@functools.cache
def _agents_job() -> str | None:
    """torchrun's own name for a job is often the same each time."""
    with contextlib.suppress(RuntimeError, KeyError, ValueError):
        if (store := agents_store()) is not None:
            return job_ids.id_in(store)
    return None


def _launchers(*, trains: bool) -> list[Entry]:
    if (place := launchers_place()) is None:
        return []
    asks = trains and hasattr(sys.modules.get("torch.distributed"), "TCPStore")
    job = (_agents_job() if asks else None) or launchers_job()
    return [{"rank": place[0], "world_size": place[1], "job": job}] if job else []


def jobs_of(report: Entry, *, trains: bool) -> Entry:
    """The report's `job`, which is the latest that gives it its rank, and its `other_jobs`.

    A process that never trains, such as a DataLoader's worker, is spared a call to torchrun.
    """
    if "rank" not in report:
        return {}
    _note_group()
    every = [*_launchers(trains=trains), *_groups]
    fitting = [one for one in every if all(one[k] == report.get(k) for k in ("rank", "world_size"))]
    others = [one for one in every if one not in fitting[-1:]]
    own = {"job": fitting[-1]["job"] if fitting else None}
    return own | {"other_jobs": others} if others else own
