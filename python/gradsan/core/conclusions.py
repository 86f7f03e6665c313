"""The binding to src/report: the table of checks, and the rules that settle a whole report."""

from ctypes import c_bool, c_int

from gradsan.core.native import ERROR, JSON, PATH, TEXT, Entry, function

CHECK_TABLE: dict[str, Entry] = function("gs_checks_json", JSON, ERROR)()

cut_short = function("gs_report_cut_short_json", JSON, JSON, TEXT, ERROR)
note_failure = function("gs_report_note_failure_json", JSON, JSON, TEXT, ERROR)
known_faults = function("gs_known_faults_json", JSON, PATH, TEXT, ERROR)
accept = function("gs_accept_json", JSON, JSON, JSON, ERROR)
load_accepted = function("gs_accept_load_json", JSON, PATH, ERROR)
has_results = function("gs_report_has_results_json", c_bool, JSON)
merge = function("gs_report_merge_json", JSON, JSON, ERROR)
exit_status = function("gs_report_exit_status_json", c_int, JSON, c_bool)
metrics_of = function("gs_report_metrics_json", JSON, JSON, ERROR)


def unlocated_cause(check: str) -> Entry:
    """The keys of a finding of this check, if nothing more is known of its cause."""
    return {key: CHECK_TABLE[check][key] for key in ("message", "stage")}
