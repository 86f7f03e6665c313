"""The binding to what renders and saves: src/render, src/repro and src/io/own_files.h."""

import enum
from ctypes import c_bool, c_char_p, c_int, c_void_p

from gradsan.core.native import ERROR, JSON, PATH, TEXT, function

Format = enum.IntEnum("Format", "TEXT JSON JUNIT HTML ANNOTATIONS SUMMARY", start=0)

render_report = function("gs_report_render_json", TEXT, JSON, c_int, c_int, c_bool, ERROR)
render_cause = function("gs_finding_render_json", TEXT, JSON, c_int, c_bool, ERROR)
tell_actions = function("gs_tell_actions_json", TEXT, JSON, ERROR)
save_report = function("gs_report_save_json", c_bool, JSON, c_int, PATH, ERROR)
can_save = function("gs_report_can_save", c_bool, PATH, ERROR)
mark_stale = function("gs_report_mark_stale", None, PATH)
can_dump = function("gs_can_dump", c_bool, PATH, ERROR)
kernel_script = function("gs_kernel_script", TEXT, JSON, c_int, ERROR)
state_of_test = function("gs_suite_state", c_char_p, JSON)
state_counts = function("gs_suite_counts", c_bool, TEXT)
summarise_tests = function("gs_suite_summary", JSON, JSON, ERROR)
terminal_width = function("gs_terminal_width", c_int, c_int)
wants_colour = function("gs_wants_colour", c_bool, c_int)

prepare_staging = function("gs_staging_prepare_json", c_bool, PATH, JSON, ERROR)
commit_staging = function("gs_staging_commit_json", c_bool, PATH, PATH, JSON, ERROR)
translate_selectors = function("gs_origins_selectors_json", JSON, JSON, JSON, ERROR)
translate_report = function("gs_origins_translate_json", JSON, JSON, JSON, ERROR)
run_source = function("gs_repro_run_source", TEXT, JSON, TEXT, ERROR)
write_whole = function("gs_reproducer_write_whole", c_bool, JSON, PATH, ERROR)
new_output = function("gs_output_new", c_void_p, PATH, PATH, c_bool, PATH, ERROR)
free_output = function("gs_output_free", None, c_void_p)
replace_output = function("gs_output_replace", JSON, c_void_p, JSON, ERROR)
withdraw_output = function("gs_output_withdraw", c_bool, c_void_p, ERROR)
leftovers_in_output = function("gs_output_leftovers", JSON, c_void_p, ERROR)
