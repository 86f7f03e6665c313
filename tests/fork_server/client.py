"""`client.py STAND_IN WORD...`: has the server run `python WORD...`, and ends as that does."""

import contextlib
import marshal
import os
import signal
import socket
import sys

RELAYED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


def become_real_python(words):
    os.execv(sys.executable, [sys.executable, *words])


def parse(words):
    """The flags, and the rest from `-c`, `-m` or `--` on. None if only a real Python can run it."""
    flags = []
    while words and words[0] in ("-u", "-B"):
        flags, words = [*flags, words[0]], words[1:]
    if words and not words[0].startswith("-"):
        words = ["--", *words]
    if len(words) < 2 or words[0] not in ("-c", "-m", "--"):
        return None
    # Inductor tries out an instruction set under a lock that the server may be waiting for.
    if words[0] == "-c" and "LoadLibrary" in words[1]:
        return None
    return None if words[0] == "--" and not words[1].endswith(".py") else (flags, words)


def inherited_descriptors():
    def is_inherited(number):
        with contextlib.suppress(OSError):
            return os.get_inheritable(number)

    return [number for number in map(int, os.listdir("/proc/self/fd")) if is_inherited(number)]


def end_as(status):
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def main(stand_in, *words):
    # A fork would be outside the file guard.
    if "GRADSAN_GUARDED" in os.environ or not (command := parse(list(words))):
        become_real_python(words)
    descriptors = inherited_descriptors()
    request = {
        "executable": stand_in,
        "flags": command[0],
        "words": command[1],
        "variables": dict(os.environ),
        "folder": os.getcwd(),
        "descriptors": descriptors,
        "ignores_interrupts": signal.getsignal(signal.SIGINT) == signal.SIG_IGN,
        "parent": os.getppid(),
    }
    signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.path.join(os.path.dirname(stand_in), "socket"))
    socket.send_fds(connection, [b"."], descriptors)
    connection.sendall(marshal.dumps(request))
    answers = connection.makefile("rb")
    fork = marshal.load(answers)
    for number in RELAYED if fork else ():
        signal.signal(number, lambda number, frame: connection.send(bytes([number])))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, RELAYED)
    if not fork:
        become_real_python(words)
    end_as(marshal.load(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
