"""Puts the runs of a `--script` under the file guard, which src/run/guard.h describes."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gradsan.base.errors import UsageError
from gradsan.core.native import EXECUTABLE

# Nothing can take back an upload, so trackers get their own switches. None unsets a variable.
_TRACKERS_OFF: Mapping[str, str | None] = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_TRACKING_URI": None,
    "MLFLOW_EXPERIMENT_ID": None,
    "MLFLOW_RUN_ID": None,
}


def without_trackers(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in {**variables, **_TRACKERS_OFF}.items() if value is not None
    }


def raise_refusal(folder: Path) -> None:
    """If the guard could not start in that folder, or had to stop its run."""
    if (refusal := folder / "refusal").exists():
        raise UsageError(f"{refusal.read_text(errors='replace')}.")


class Guard:
    """Writes are real below the `writable` folders, and below gradsan's own `scratch`."""

    def __init__(self, writable: Sequence[str], scratch: Path) -> None:
        self._writable = [os.path.realpath(os.path.expanduser(one)) for one in writable]
        self._scratch = scratch
        self.is_on = "/" not in self._writable

    def lets_through(self, path: str) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self._writable))

    def around(self, command: Sequence[str | Path], folder: Path) -> Sequence[str | Path]:
        """The command that runs this one, and keeps its writes in that folder meanwhile."""
        start: list[str | Path] = [EXECUTABLE, "--guard", folder, self._scratch, *self._writable]
        return [*start, "--", *command] if self.is_on else command

    def try_out(self) -> None:
        """Raises a UsageError that gives the cause, if it cannot be set up here."""
        if self.is_on:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            subprocess.run(self.around([], folder), capture_output=True, check=False)
            raise_refusal(folder)
