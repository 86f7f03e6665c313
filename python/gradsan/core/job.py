"""The binding to src/job and src/run/beside.h: a process's rank, the report of a whole job, and a
process beside it."""

import os
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, create_string_buffer

from gradsan.core.native import ERROR, EXECUTABLE, JSON, PATH, array, function

JOB_PATIENCE_SECONDS = 60
_ID_SIZE = 17

publish = function("gs_job_publish_json", JSON, PATH, JSON, JSON, c_bool, ERROR)
is_busy = function("gs_job_is_busy", c_bool, PATH)
mark_as_watched = function("gs_process_mark", None, PATH)
lives = function("gs_process_lives", c_bool, c_int)
_find_place = function("gs_find_place", c_int, POINTER(c_int64), POINTER(c_int64))
_find_job = function("gs_find_job", c_bool, c_char_p)
_start_beside = function("gs_beside_start", c_int32, POINTER(c_char_p), POINTER(c_char_p), ERROR)
confine = function("gs_beside_confine", None, c_int64)


def launchers_place() -> tuple[int, int] | None:
    """The rank and the number of ranks, if a launcher's variables give them."""
    rank, world = c_int64(), c_int64()
    return (rank.value, world.value) if _find_place(rank, world) else None


def launchers_job() -> str | None:
    """The job's id, if a launcher's variables give one."""
    job = create_string_buffer(_ID_SIZE)
    return job.value.decode() if _find_job(job) else None


def start_beside(words: Sequence[str], variables: Mapping[str, str]) -> int:
    """Returns the descriptor of a socket to the program."""
    command = (str(EXECUTABLE), "--beside", str(os.getpid()), *words)
    settings = [f"{name}={value}" for name, value in variables.items()]
    lists = (array(c_char_p, [*map(os.fsencode, one), None]) for one in (command, settings))
    return int(_start_beside(*lists))
