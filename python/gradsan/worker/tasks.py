"""Drives an experiment that has tasks, as src/experiment/task.h describes."""

import os
import sys
from urllib.parse import unquote_to_bytes

from gradsan.core.experiment import conduct, spell
from gradsan.core.native import PACKAGE, Entry
from gradsan.worker.job import Job, main


class TaskRunner:
    def conduct(self, job: Job, options: Entry) -> Entry:
        paths = {"scratch": job.scratch, "executable": sys.executable, "boot": PACKAGE / "_boot.py"}
        spelled = {name: spell(str(path)) for name, path in paths.items()}
        given = job.options | spelled | {"words": [*map(spell, job.words)]} | options
        return conduct(job.command, given, job, self)

    def show(self, text: str) -> None:
        sys.stderr.write(text)

    def fork(self, command: str, folder: str, words: list[str]) -> int | str:
        try:
            if child := os.fork():
                return child
        except OSError as cause:
            return str(cause.strerror)
        status = 1
        try:
            folder = os.fsdecode(unquote_to_bytes(folder))
            output = os.open(os.path.join(folder, "output"), os.O_WRONLY | os.O_CREAT, 0o600)
            for stream, source in enumerate([os.open(os.devnull, os.O_RDONLY), output, output]):
                os.dup2(source, stream)
            main([command, folder, *words])
            status = 0
        finally:
            os._exit(status)  # The experiment's thread is not in this process.
