"""Writing files in a user's folder without losing any of theirs."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradsan.base.staging import staged
from gradsan.core.native import NativeError
from gradsan.core.render import can_replace, record_files


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Raises FileExistsError if one of these files is the user's."""
    try:
        for name in names:
            can_replace(folder, name)
    except NativeError as error:
        raise FileExistsError(*error.args) from None


def record(folder: Path, staging: Path, names: Sequence[str]) -> None:
    try:
        record_files(folder, staging, list(names))
    except NativeError as error:
        raise OSError(*error.args) from None


def restrict(path: Path, original: Path, *, spares: int = 0) -> None:
    """Takes away the permissions that the original lacks, but for those that it `spares`."""
    with contextlib.suppress(FileNotFoundError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if (narrower := mode & (original.stat().st_mode | spares)) != mode:
            os.chmod(path, narrower)


@contextlib.contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """As `staged`, but it replaces only gradsan's own files, and never by more readable ones."""
    require_replaceable(folder, names)
    with staged(folder, names) as staging:
        yield staging
        require_replaceable(folder, names)  # Writing a model's tensors takes a while.
        for name in names:
            restrict(staging / name, folder / name)
        record(folder, staging, names)
