"""The binding to what renders and saves: src/render/render.h, saved.h and src/io/own_files.h."""

import enum
from ctypes import c_bool, c_char_p, c_int

from gradsan.core.native import ERROR, JSON, PATH, TEXT, function

Format = enum.IntEnum("Format", "TEXT JSON JUNIT HTML", start=0)

render_report = function("gs_report_render_json", TEXT, JSON, c_int, c_int, c_bool, ERROR)
render_cause = function("gs_finding_render_json", TEXT, JSON, c_int, c_bool, ERROR)
save_report = function("gs_report_save_json", c_bool, JSON, c_int, PATH, ERROR)
can_save = function("gs_report_can_save", c_bool, PATH, ERROR)
mark_stale = function("gs_report_mark_stale", None, PATH)
can_dump = function("gs_can_dump", c_bool, PATH, ERROR)
can_replace = function("gs_can_replace", c_bool, PATH, PATH, ERROR)
record_files = function("gs_record_files", c_bool, PATH, PATH, JSON, ERROR)
kernel_script = function("gs_kernel_script", TEXT, JSON, c_int, ERROR)
state_of_test = function("gs_suite_state", c_char_p, JSON)
state_counts = function("gs_suite_counts", c_bool, TEXT)
summarise_tests = function("gs_suite_summary", JSON, JSON, ERROR)
terminal_width = function("gs_terminal_width", c_int, c_int)
wants_colour = function("gs_wants_colour", c_bool, c_int)
