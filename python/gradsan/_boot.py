"""Starts the worker in an interpreter that need not have gradsan installed.

The executable runs this file by its path. It imports the package that it lies in and leaves the
surrounding site-packages alone, whose PyTorch would otherwise shadow the interpreter's own.
"""

import os
import sys

OLDEST_PYTHON = (3, 10)


def _import_package() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    # Python put this folder first on the path, where our modules would shadow the user's.
    if sys.path and os.path.realpath(sys.path[0]) == folder:
        del sys.path[0]

    import importlib.util

    spec = importlib.util.spec_from_file_location("gradsan", os.path.join(folder, "__init__.py"))
    if spec is None or spec.loader is None:
        raise ImportError("no gradsan package in " + folder)
    package = sys.modules["gradsan"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


if sys.version_info < OLDEST_PYTHON:
    sys.stderr.write("gradsan: " + sys.executable + " is older than Python 3.10\n")
    sys.exit(2)

# multiprocessing runs this file again, under the second name, in each process that it spawns.
if __name__ in ("__main__", "__mp_main__"):
    _import_package()

if __name__ == "__main__":
    from gradsan.worker.job import main

    main(sys.argv[1:])
