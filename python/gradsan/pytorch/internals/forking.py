"""Does once, before forking, the slow things that every process which compiles would repeat."""

import contextlib
import importlib
import os
import tempfile
from pathlib import Path
from unittest import mock

_SLOW_IMPORTS = (
    "torch._dynamo",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.triton",
)


def preload(module: str) -> None:
    """Imports the compiler and this module. It leaves CUDA alone, which no fork survives."""
    with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
        for name in (*_SLOW_IMPORTS, module):
            importlib.import_module(name)


def study_processor() -> None:
    """Lets Inductor try out each instruction set, for which it starts a Python each."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    # Without a compiler this fails, and each case then says so in better words.
    with contextlib.suppress(Exception):
        pick_vec_isa()


def share_machine(scratch: Path) -> None:
    """For one process of many: no pool of compilers, and no temporary files outside `scratch`."""
    import torch._inductor.config
    from torch._inductor.codecache import cache_dir

    torch._inductor.config.compile_threads = 1
    cache_dir()  # which fixes the cache's place, before the temporary folder moves
    tempfile.tempdir = str(scratch)
