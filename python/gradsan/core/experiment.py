"""Drives an experiment of src/experiment: does what it asks, and feeds it the answers."""

import os
import time
from ctypes import c_bool, c_void_p
from typing import Any

from gradsan.base.errors import UsageError
from gradsan.base.observer import Observer
from gradsan.core.native import ERROR, JSON, PATH, TEXT, Entry, function

SKETCH_LENGTH = 2008
_PAUSE_SECONDS = 0.02

_new = function("gs_experiment_new", c_void_p, TEXT, JSON, ERROR)
_next = function("gs_experiment_next", JSON, c_void_p, ERROR)
_feed = function("gs_experiment_feed", c_bool, c_void_p, JSON, ERROR)
_free = function("gs_experiment_free", None, c_void_p)
is_record = function("gs_is_record", c_bool, PATH)
cure_named = function("gs_cure_named_json", JSON, TEXT, ERROR)


def spell(word: str | os.PathLike[str]) -> str:
    """A path or an argument need not be UTF-8, so it travels as `gs_spelled_path` reads it."""
    return "".join(f"%{byte:02X}" for byte in os.fsencode(word))


def conduct(name: str, options: Entry, observer: Observer, runner: object = None) -> Any:
    """Gives the experiment's result. Each request of its own is a method of `runner`."""
    experiment = _new(name, options)
    try:
        while True:
            request = _next(experiment)
            match request.pop("ask"):
                case "finish":
                    return request["result"]
                case "refuse":
                    raise UsageError(request["message"])
                case "pause":
                    time.sleep(_PAUSE_SECONDS)
                case "progress" | "begin_run" | "publish" as ask:
                    getattr(observer, ask)(**request)
                case ask:
                    if (answer := getattr(runner, ask)(**request)) is not None:
                        _feed(experiment, answer)
    finally:
        _free(experiment)
