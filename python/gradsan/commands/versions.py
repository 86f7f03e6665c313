"""`gradsan versions`, which is src/experiment/versions.c. This process needs no PyTorch."""

import hashlib
import os
import re
import sys

from gradsan.base.cache import cache_folder
from gradsan.core.experiment import spell
from gradsan.core.native import Entry
from gradsan.worker.job import Job
from gradsan.worker.tasks import TaskRunner

_SOURCES = re.compile(r"UV_TORCH_BACKEND|(UV|PIP)_(\w*INDEX(_URL)?|FIND_LINKS)")


def _build() -> str:
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    # These decide whether the build is for a CPU, or for which CUDA.
    if sources := sorted(item for item in os.environ.items() if _SOURCES.fullmatch(item[0])):
        name += "-" + hashlib.sha256(ascii(sources).encode()).hexdigest()[:8]
    return name


def main(job: Job) -> Entry:
    paths = [spell(os.path.expanduser(python)) for python in job.options["python"]]
    options = {"paths": paths, "cache": spell(cache_folder()), "build": _build()}
    return TaskRunner().conduct(job, options)
