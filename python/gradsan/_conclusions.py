"""Binds the rules that settle a whole report's verdict: src/report/amend.h and survey.h."""

import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_void_p
from typing import Any

from gradsan._judge import Entry, Verdict
from gradsan._native import Error, encode_json, encode_text, function, take_json

_TWO_TEXTS = (c_void_p, c_char_p, c_char_p, POINTER(Error))
_cut_short = function("gs_report_cut_short_json", *_TWO_TEXTS)
_conclude_training = function("gs_report_conclude_training_json", *_TWO_TEXTS)
_conclude_survey = function("gs_survey_conclude_json", *_TWO_TEXTS)
_load_baseline = function("gs_baseline_load_json", c_void_p, c_char_p, POINTER(Error))
_audit_status = function("gs_audit_status", c_char_p, c_int, c_bool, c_bool)


def _call(native: Any, *arguments: bytes | None) -> Entry:
    error = Error()
    return dict(take_json(native(*arguments, error), error))


def cut_short(report: Entry, reason: str) -> Entry:
    """The report of unfinished work, which is `inconclusive` unless it holds a fault."""
    return _call(_cut_short, encode_json(report), encode_text(reason))


def conclude_training(report: Entry, failure: str | None) -> Entry:
    """The report of `converge`, given why the compiled arm failed, if it did."""
    why = None if failure is None else encode_text(failure)
    return _call(_conclude_training, encode_json(report), why)


def conclude_survey(results: Entry, baseline: Entry | None = None) -> Entry:
    """A whole report of `audit` or `versions`, with its verdict, around these members."""
    earlier = encode_json(baseline) if baseline else None
    return _call(_conclude_survey, encode_json(results), earlier)


def load_baseline(path: str) -> Entry:
    """An earlier audit. Raises NativeError if the file is anything else."""
    return _call(_load_baseline, os.fsencode(path))


def audit_status(verdict: str, *, finished: bool, warn_counts: bool) -> str:
    """`present`, `absent` or `inconclusive`, for a known fault whose case got this verdict."""
    return str(_audit_status(Verdict[verdict.upper()], finished, warn_counts).decode())
