"""A stand-in for Python that need not import PyTorch, since it is a fork of a server that has.

In a test, `sys.executable` names the stand-in, and so it does in each fork. A fork has the command
line, environment, folder and descriptors of the stand-in, gets its signals, and gives it its exit
status. It is not the stand-in's child, though, and PyTorch's submodules are there from the start.
A test that depends on either is marked `real_process`.

The stand-in becomes a real Python where a fork would be wrong: see `client.py`.
"""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def is_possible():
    """CUDA does not survive a fork, and neither do the system libraries of macOS."""
    return sys.platform == "linux" and not os.path.exists("/dev/nvidiactl")


@contextlib.contextmanager
def serving():
    """Yields the path of the stand-in. The server imports nothing until that is first run."""
    with (
        tempfile.TemporaryDirectory(prefix="forks-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(f"{folder}/socket")
        listener.listen(64)
        stand_in = Path(folder, "python")
        client = shlex.join([sys.executable, "-ISB", str(HERE / "client.py"), str(stand_in)])
        stand_in.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        stand_in.chmod(0o755)
        server = subprocess.Popen(
            [sys.executable, HERE / "server.py", str(listener.fileno())],
            env=os.environ | {"PYTHONPATH": "", "PYTHONHASHSEED": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        # If the server dies, a stand-in is then refused, and does not wait for ever.
        listener.close()
        with server:
            yield str(stand_in)
