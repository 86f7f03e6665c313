"""Makes a Python below `gradsan run` join the job, once it imports PyTorch.

The executable puts this folder first on PYTHONPATH. Any Python 3 may run this file, so it uses no
recent syntax, and it imports nothing that would slow down one that never trains.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _leave_word(name: str, sentence: str) -> None:
    """See src/job/folder.h."""
    try:
        with open(os.path.join(_JOB, name), "wb") as file:
            file.write(sentence.encode(errors="replace"))
    except OSError:
        return


def refuse_if_unguarded() -> None:
    """A launcher such as srun has started this Python for a run of a `--script`, but outside that
    run's file guard. See src/run/guard.h."""
    folder = os.environ.get("GRADSAN_GUARDED")
    if not folder or os.access("/proc/gradsan-guard", os.F_OK):
        return
    reason = (
        "the script has a service start a Python, as srun, ssh and Ray do, where gradsan cannot "
        "protect your files from it. So that Python was stopped. Start gradsan inside the "
        "launcher, as in `srun gradsan check --script train.py`, or put --writable / before "
        "--script"
    )
    try:
        os.write(2, ("gradsan: " + reason + ".\n").encode())
        with open(os.path.join(folder, str(os.getpid()) + ".refusal"), "w") as file:
            file.write(reason)
        os.replace(file.name, os.path.join(folder, "refusal"))
    finally:
        os._exit(2)


def join() -> None:
    """Never fails: the report tells of a process that could not be watched."""
    try:
        if "gradsan" not in sys.modules:
            import importlib.util

            # By its path, since the folder around it may hold another PyTorch.
            path = os.path.join(os.path.dirname(_HERE), "__init__.py")
            spec = importlib.util.spec_from_file_location("gradsan", path)
            assert spec is not None and spec.loader is not None
            sys.modules["gradsan"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["gradsan"])
        from gradsan.worker import watched_process

        watched_process.join(_JOB)
    except Exception as error:
        process = str(os.getpid())
        sentence = "Process " + process + " (" + sys.executable + ") could not be watched: "
        _leave_word(process + ".unwatched", sentence + str(error))


def announce(module: "Any") -> None:
    """Its import was under way when the process joined."""
    if "gradsan.base.imports" in sys.modules:
        sys.modules["gradsan.base.imports"].announce(module)


class _BeforeTorch:
    """Acts when PyTorch is run, not when it is looked for, which happens under a global lock.

    It acts before gradsan is run too, so that the process's own watches lie inside the job's.
    """

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in ("torch", "gradsan"):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (one for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec is not None and spec.has_location:
            self._precede(spec.loader)
        return spec

    def _precede(self, loader: "Any") -> None:
        execute = loader.exec_module

        def join_first(module: "Any") -> None:
            del loader.exec_module
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                join()
            execute(module)
            announce(module)

        loader.exec_module = join_first


_JOB = os.environ.get("GRADSAN_JOB", "")
refuse_if_unguarded()
if __name__ == "sitecustomize":
    if _JOB and sys.hexversion < 0x030A0000:
        _leave_word(
            str(sys.hexversion) + ".note",
            "Python " + sys.version.split()[0] + " (" + sys.executable + ") ran as part of the "
            "job, and is too old to be watched.",
        )
    elif _JOB and os.path.isdir(_JOB):
        sys.meta_path.insert(0, _BeforeTorch())
    # The user's own takes this one's place. If there is none, `site` expects that very error.
    sys.path[:] = [one for one in sys.path if os.path.abspath(one) != _HERE]
    del sys.modules[__name__]
    __import__(__name__)
