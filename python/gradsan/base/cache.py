"""Where gradsan keeps files between commands."""

import os
from pathlib import Path


def cache_folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"), "gradsan")
