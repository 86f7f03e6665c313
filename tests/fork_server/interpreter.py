"""Makes a fork of the server look like a Python that has just started, and runs its program."""

import atexit
import builtins
import contextlib
import copy
import fcntl
import importlib
import importlib.machinery
import io
import multiprocessing.process
import multiprocessing.spawn
import os
import runpy
import signal
import site
import sys
import tempfile
import threading
import types

_exit = os._exit
# Functions of the server's main module are still running.
_replaced = []


class Reimporter:
    """Takes a module out of `sys.modules`, and hands it back when the program imports it. So hooks
    on that import are called when they would be."""

    def __init__(self, name):
        self._module = sys.modules.pop(name)
        self._spec = self._module.__spec__

    def find_spec(self, name, path=None, target=None):
        if name != self._spec.name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        if spec is not None and spec.origin == self._spec.origin:
            spec.loader = copy.copy(self)  # A hook may change it.
        return spec

    def create_module(self, spec):
        return self._module

    def exec_module(self, module):
        module.__spec__ = self._spec


def _take_descriptors(received, numbers):
    out_of_the_way = [fcntl.fcntl(one, fcntl.F_DUPFD, max(numbers) + 1) for one in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _open_streams(unbuffered):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        raw = io.FileIO(number, "w" if number else "r", closefd=False)
        buffered = io.BufferedWriter if number else io.BufferedReader
        stream = io.TextIOWrapper(
            raw if number and unbuffered else buffered(raw),
            getattr(sys, name).encoding,
            getattr(sys, name).errors,
            line_buffering=not unbuffered and (raw.isatty() or name == "stderr"),
            write_through=unbuffered,
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def start(request, descriptors):
    _take_descriptors(descriptors, request["descriptors"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    flags = request["flags"]
    _open_streams("-u" in flags or bool(os.getenv("PYTHONUNBUFFERED")))
    sys.dont_write_bytecode = "-B" in flags or bool(os.getenv("PYTHONDONTWRITEBYTECODE"))
    sys.executable = request["executable"]
    sys.orig_argv = [sys.executable, *flags, *request["words"]]
    how, what, *arguments = request["words"]
    sys.argv = [what if how == "--" else how, *arguments]

    ignores = request["ignores_interrupts"]
    signal.signal(signal.SIGINT, signal.SIG_IGN if ignores else signal.default_int_handler)
    stand_ins_parent, fork, getppid = request["parent"], os.getpid(), os.getppid
    os.getppid = lambda: stand_ins_parent if os.getpid() == fork else getppid()
    multiprocessing.spawn.set_executable(sys.executable)
    multiprocessing.process.ORIGINAL_DIR = request["folder"]
    tempfile.tempdir = None
    sys.modules["torch"].default_generator.seed()
    importlib.import_module("numpy.random").seed()

    folders = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = map(os.path.abspath, folders)
    importlib.invalidate_caches()
    sys.meta_path.insert(0, Reimporter("torch"))
    with contextlib.suppress(KeyError):
        del sys.modules["sitecustomize"]
    site.execsitecustomize()


def _execute(how, what, *arguments):
    main = types.ModuleType("__main__")
    main.__builtins__ = builtins
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    if how == "-m":
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(what)
    elif how == "-c":
        sys.path.insert(0, "")
        exec(compile(what, "<string>", "exec"), vars(main))
    else:
        path = main.__file__ = os.path.join(os.getcwd(), what)
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        exec(compile(main.__loader__.get_data(path), path, "exec"), vars(main))


def run(*words):
    """Returns the exit status, which is negative for a signal."""
    try:
        _execute(*words)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) % 256
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()
        sys.excepthook(*sys.exc_info())
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def end(status):
    """As Python does, but without the seconds that it takes to free PyTorch's modules."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    _exit(status)
