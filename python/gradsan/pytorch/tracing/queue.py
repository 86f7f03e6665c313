"""The job's end of the process that runs traces beside it. That lives only while it has work."""

import collections
import contextlib
import functools
import os
import pickle
import select
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable
from typing import IO, Any, Generic, TypeVar

from gradsan.core.job import start_beside
from gradsan.core.judge import CoverageStatus
from gradsan.core.native import PACKAGE, NativeError
from gradsan.pytorch.checks.failures import UnfinishedError

Owner = TypeVar("Owner")
Answer = Callable[[], Any]  # gives the outcome, or raises what the check has raised

_LONGEST_POLL = 1.0  # seconds
_MOST_SENT = 32  # at a time, so that the socket never fills
# By its path, since the folder around the package may hold another PyTorch.
_PROGRAM = """
import sys
sys.path[:] = [*filter(None, sys.path), *sys.argv[2:]]
import importlib.util
spec = importlib.util.spec_from_file_location("gradsan", sys.argv[1])
sys.modules["gradsan"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["gradsan"])
from gradsan.pytorch.tracing.process import main
main()
"""
_DROPPED = ("GRADSAN_", "PYTHON", "TORCH", "PYTORCH", "OMP_", "MKL_", "GOMP_", "KMP_")
_KEPT = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "TORCHINDUCTOR_CACHE_DIR")
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",
    "THP_MEM_ALLOC_ENABLE": "1",  # Or faults on fresh pages take much of the time.
}

_queues: "weakref.WeakSet[TraceQueue[Any]]" = weakref.WeakSet()


def _start() -> socket.socket:
    """With neither `site` nor the script's folders, through which the user's code would run."""
    modules = (sys.modules.get(name) for name in ("torch", "sympy"))
    homes = [os.path.dirname(one.__path__[0]) for one in modules if one is not None]
    folders = [*homes, *(one for one in map(str, sys.path) if one.endswith("-packages"))]
    words = [sys.executable, "-S", "-c", _PROGRAM, str(PACKAGE / "__init__.py"), *folders]
    kept = {k: one for k, one in os.environ.items() if k in _KEPT or not k.startswith(_DROPPED)}
    process = socket.socket(fileno=start_beside(words, kept | _VARIABLES))
    process.setblocking(False)
    return process


def _close(file: socket.socket | IO[bytes]) -> None:
    """The job may have closed all descriptors."""
    with contextlib.suppress(OSError):
        file.close()


def _load(content: bytes) -> Any:
    answer = pickle.loads(content)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _ended_by(number: int) -> None:
    if number == signal.SIGKILL:
        reason = "its process on the host was killed, as it is when memory runs out"
        raise UnfinishedError(reason, CoverageStatus.MEMORY)
    cause = f" ({signal.strsignal(number)})" if number in signal.valid_signals() else ""
    raise UnfinishedError(f"its process on the host ended{cause}", CoverageStatus.FAILED)


class TraceQueue(Generic[Owner]):
    """All methods but `has_answer` need a lock."""

    def __init__(self) -> None:
        self._waiting = collections.deque[tuple[IO[bytes], Owner]]()
        self._process: socket.socket | None = None
        self._sent = 0
        _queues.add(self)

    def owners(self) -> list[Owner]:
        return [owner for _, owner in self._waiting]

    def add(self, task: IO[bytes], owner: Owner) -> None:
        self._waiting.append((task, owner))
        try:
            self._send()
        except BaseException:
            self._waiting.pop()[0].close()
            raise

    def _send(self) -> None:
        self._process = self._process or _start()
        # If the process has ended, `take` will hear of that.
        with contextlib.suppress(ConnectionError):
            while self._sent < min(len(self._waiting), _MOST_SENT):
                file = self._waiting[self._sent][0].fileno().to_bytes(4, sys.byteorder)
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, file
                self._process.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)
                self._sent += 1

    def has_answer(self, seconds: float = 0) -> bool:
        deadline = time.monotonic() + seconds if seconds > 0 else 0
        while (process := self._process) and (descriptor := process.fileno()) >= 0:
            left = deadline and max(deadline - time.monotonic(), 0)
            poll = select.poll()
            poll.register(descriptor, select.POLLIN)
            if (is_ready := bool(poll.poll(1000 * min(left, _LONGEST_POLL)))) or not left:
                return is_ready
        return False

    def take(self) -> tuple[Owner, Answer] | None:
        """For the oldest trace, unless another thread has been quicker."""
        try:
            word = self._process.recv(1) if self._process else None
        except BlockingIOError:
            word = None
        except ConnectionError:
            word = b""
        if word is None:
            return None
        task, owner = self._waiting[0]
        if word == b"\0":
            content = os.pread(task.fileno(), os.fstat(task.fileno()).st_size, 0)
            answer: Answer = functools.partial(_load, content)
        else:
            answer = functools.partial(_ended_by, int.from_bytes(word, "little"))
        self._waiting.popleft()
        self._sent -= 1
        if word != b"\0" or not self._waiting:
            self._stop()
        task.close()
        # Those that a new process cannot be started for are left to `close`.
        with contextlib.suppress(NativeError, OSError):
            if self._waiting:
                self._send()
        return owner, answer

    def _stop(self) -> None:
        process, self._process, self._sent = self._process, None, 0
        if process is not None:
            _close(process)

    def close(self) -> list[Owner]:
        """Returns those that have no answer."""
        owners = self.owners()
        self._stop()
        while self._waiting:
            _close(self._waiting.pop()[0])
        return owners


def _after_fork() -> None:
    """A child must neither take its parent's answers nor keep the tensors alive."""
    for queue in list(_queues):
        queue.close()


os.register_at_fork(after_in_child=_after_fork)
