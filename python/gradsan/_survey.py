"""Binds src/report/survey.h, which sums up the results of `audit` and `versions`."""

import json
import os
from ctypes import POINTER, c_char_p, c_void_p
from typing import Any

from gradsan._native import Error, encode_json, function, raise_if, take_string

_load_baseline = function("gs_baseline_load_json", c_void_p, c_char_p, POINTER(Error))
_conclude = function("gs_survey_conclude_json", c_void_p, c_char_p, c_char_p, POINTER(Error))


def _call(native: Any, *arguments: bytes | None) -> dict[str, Any]:
    error = Error()
    pointer = native(*arguments, error)
    raise_if(not pointer, error)
    return dict(json.loads(take_string(pointer)))


def load_baseline(path: str) -> dict[str, Any]:
    """An earlier audit. Raises NativeError if the file is anything else."""
    return _call(_load_baseline, os.fsencode(path))


def conclude(results: dict[str, Any], baseline: dict[str, Any] | None = None) -> dict[str, Any]:
    """A whole report, with its verdict, around these members."""
    return _call(_conclude, encode_json(results), encode_json(baseline) if baseline else None)
