"""Telling whether a folder has been touched."""

import contextlib
import threading
from pathlib import Path


def snapshot(folder):
    """A file that is changed and put back has another `st_ctime_ns`."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {
        path: (path.lstat().st_mode, path.lstat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in paths
    }


@contextlib.contextmanager
def untouched(folder):
    """Looks all the while, and at the end."""
    before, seen, ended = snapshot(folder), [], threading.Event()

    def look():
        while not ended.wait(0.1):
            seen.append(snapshot(folder))

    thread = threading.Thread(target=look)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    assert all(one == before for one in [*seen, snapshot(folder)])
