"""Says where the tensors of a PyTorch file lie, for `gradsan diff`. Not a command of its own."""

import os

from gradsan.base.errors import UsageError, describe_failure
from gradsan.checkpoints import archives, distributed
from gradsan.checkpoints.contents import Contents
from gradsan.core.native import Entry, NativeError
from gradsan.worker.job import Job


def _read(path: str, contents: Contents) -> list[str]:
    """Returns the files of the distributed checkpoint, if it is one."""
    folder, name = os.path.split(path)
    if distributed.METADATA.fullmatch(name):
        return distributed.add_checkpoint(contents, folder)
    if name.endswith(".distcp"):
        return distributed.add_checkpoint(contents, folder, name)
    contents.add_tree(archives.load(archives.Span(path, "", 0, os.path.getsize(path))))
    return []


def _listed(names: list[str]) -> str:
    return f'"{names[0]}"' + f" and {len(names) - 1} more" * (len(names) > 1)


def main(job: Job) -> Entry:
    """The index of `source`, with notes for the report. A bare tensor gets the empty name."""
    source, contents = job.options["source"], Contents(job.options["copy"])
    job.progress(f"reading {source}")
    try:
        files = _read(source, contents)
    except (ValueError, OSError, NativeError) as cause:
        raise UsageError(str(cause)) from None
    except Exception as cause:
        raise UsageError(f"it is damaged, or no checkpoint: {describe_failure(cause)}") from None
    notes = []
    if contents.partial:
        notes.append(f"{source} holds only one rank's part of {_listed(contents.partial)}.")
    if contents.others and contents.tensors:
        notes.append(f"Not tensors, and so not compared: {_listed(contents.others)} in {source}.")
    tensors = list(contents.tensors.values())
    return {"tensors": tensors, "files": files, "saves_ties_twice": bool(files), "notes": notes}
