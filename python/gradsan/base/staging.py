"""Where files are kept, and replacing them so that none is ever half written."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"), "gradsan")


@contextlib.contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A folder in which to write these files. If that succeeds they move to `folder`, the first
    one last, so that it never appears without the files that it needs."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gradsan-", dir=folder) as staging:
        for name in names:
            Path(staging, name).parent.mkdir(parents=True, exist_ok=True)
        yield Path(staging)
        for name in reversed(names):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(Path(staging, name), folder / name)
