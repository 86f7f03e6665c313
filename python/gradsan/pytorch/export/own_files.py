"""Writing files in a user's folder without losing any of theirs."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gradsan.core.native import NativeError
from gradsan.core.render import commit_staging, prepare_staging


@contextlib.contextmanager
def replacing(folder: Path, names: list[str]) -> Iterator[Path]:
    """A folder in which to write these files. If that succeeds they move to `folder`, by the rules
    of src/repro/staging.h."""
    try:
        prepare_staging(folder, names)
        with tempfile.TemporaryDirectory(prefix=".gradsan-", dir=folder) as staging:
            yield Path(staging)
            commit_staging(folder, staging, names)
    except NativeError as error:
        raise OSError(*error.args) from None
