"""`python -m gradsan`: becomes the executable, which then uses this interpreter."""

import os
import sys

from gradsan.core.native import EXECUTABLE

if __name__ == "__main__":
    if not os.environ.get("GRADSAN_PYTHON"):
        os.environ["GRADSAN_PYTHON"] = sys.executable
    # torchrun starts Python with -u, which the script's interpreter must inherit.
    if getattr(sys.stdout, "write_through", False):
        os.environ["PYTHONUNBUFFERED"] = "1"
    os.execv(EXECUTABLE, [str(EXECUTABLE), *sys.argv[1:]])
