"""The job's end of the process that runs traces beside it. That lives only while it has work."""

import collections
import contextlib
import errno
import functools
import os
import pickle
import select
import signal
import socket
import sys
import time
import weakref
from collections.abc import Callable, Iterator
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


class _Descriptor:
    """The job may close all descriptors, and then get the same numbers for files of its own."""

    def __init__(self, number: int) -> None:
        self._number, self._status = number, os.fstat(number)

    def fileno(self) -> int:
        if not os.path.samestat(os.fstat(self._number), self._status):
            raise OSError(errno.EBADF, "the job has closed a descriptor of gradsan's")
        return self._number

    @contextlib.contextmanager
    def as_socket(self) -> Iterator[socket.socket]:
        borrowed = socket.socket(fileno=self.fileno())
        try:
            borrowed.setblocking(False)
            yield borrowed
        finally:
            borrowed.detach()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.fileno())


def _start() -> _Descriptor:
    """With neither `site` nor the script's folders, through which the user's code would run."""
    modules = (sys.modules.get(name) for name in ("torch", "sympy"))
    homes = [os.path.dirname(one.__path__[0]) for one in modules if one is not None]
    folders = [*homes, *(one for one in map(str, sys.path) if one.endswith("-packages"))]
    words = [sys.executable, "-S", "-c", _PROGRAM, str(PACKAGE / "__init__.py"), *folders]
    kept = {k: one for k, one in os.environ.items() if k in _KEPT or not k.startswith(_DROPPED)}
    return _Descriptor(start_beside(words, kept | _VARIABLES))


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
        self._waiting = collections.deque[tuple[_Descriptor, Owner]]()
        self._process: _Descriptor | None = None
        self._sent = 0
        _queues.add(self)

    def owners(self) -> list[Owner]:
        return [owner for _, owner in self._waiting]

    def add(self, task: IO[bytes], owner: Owner) -> None:
        with task:
            self._waiting.append((_Descriptor(os.dup(task.fileno())), owner))
        try:
            self._send()
        except BaseException:
            self._waiting.pop()[0].close()
            raise

    def _send(self) -> None:
        self._process = self._process or _start()
        # If the process has ended, `take` will hear of that.
        with contextlib.suppress(ConnectionError), self._process.as_socket() as process:
            while self._sent < min(len(self._waiting), _MOST_SENT):
                file = self._waiting[self._sent][0].fileno().to_bytes(4, sys.byteorder)
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, file
                process.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)
                self._sent += 1

    def has_answer(self, seconds: float = 0) -> bool:
        deadline = time.monotonic() + seconds if seconds > 0 else 0
        while process := self._process:
            left = deadline and max(deadline - time.monotonic(), 0)
            poll = select.poll()
            try:
                poll.register(process, select.POLLIN)
            except OSError:
                return True  # `take` will tell of that.
            if (is_ready := bool(poll.poll(1000 * min(left, _LONGEST_POLL)))) or not left:
                return is_ready
        return False

    def take(self) -> tuple[Owner, Answer] | None:
        """For the oldest trace, unless another thread has been quicker."""
        if self._process is None:
            return None
        try:
            with self._process.as_socket() as process:
                word = process.recv(1)
        except BlockingIOError:
            return None
        except ConnectionError:
            word = b""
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
            process.close()

    def close(self) -> list[Owner]:
        """Returns those that have no answer."""
        owners = self.owners()
        self._stop()
        while self._waiting:
            self._waiting.pop()[0].close()
        return owners


def _after_fork() -> None:
    """A child must neither take its parent's answers nor keep the tensors alive."""
    for queue in list(_queues):
        queue.close()


os.register_at_fork(after_in_child=_after_fork)
