"""The binding to src/report: the rules that settle a whole report's verdict and exit status."""

from ctypes import c_bool, c_char_p, c_int

from gradsan.core.judge import Verdict
from gradsan.core.native import ERROR, JSON, PATH, TEXT, function

cut_short = function("gs_report_cut_short_json", JSON, JSON, TEXT, ERROR)
note_failure = function("gs_report_note_failure_json", JSON, JSON, TEXT, ERROR)
conclude_training = function("gs_report_conclude_training_json", JSON, JSON, TEXT, ERROR)
conclude_cure = function("gs_report_conclude_cure_json", JSON, JSON, JSON, ERROR)
blame_compiler = function("gs_report_blame_compiler_json", JSON, JSON, ERROR)
conclude_survey = function("gs_survey_conclude_json", JSON, JSON, JSON, ERROR)
load_baseline = function("gs_baseline_load_json", JSON, PATH, ERROR)
accept = function("gs_accept_json", JSON, JSON, JSON, ERROR)
load_accepted = function("gs_accept_load_json", JSON, PATH, ERROR)
has_a_say = function("gs_report_has_a_say_json", c_bool, JSON)
merge = function("gs_report_merge_json", JSON, JSON, ERROR)
exit_status = function("gs_report_exit_status_json", c_int, JSON, c_bool)
_audit_status = function("gs_audit_status", c_char_p, c_int, c_bool, c_bool)


def audit_status(verdict: str, *, finished: bool, warn_counts: bool) -> str:
    """`present`, `absent` or `inconclusive`, for a known fault whose case got this verdict."""
    return str(_audit_status(Verdict[verdict.upper()], finished, warn_counts).decode())
