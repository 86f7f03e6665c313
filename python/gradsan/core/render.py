"""The binding to src/render/render.h, which describes each call."""

import enum
from ctypes import c_bool, c_int

from gradsan.core.native import ERROR, JSON, PATH, TEXT, function

Format = enum.IntEnum("Format", "TEXT JSON JUNIT HTML", start=0)

render_report = function("gs_report_render_json", TEXT, JSON, c_int, c_int, c_bool, ERROR)
render_cause = function("gs_finding_render_json", TEXT, JSON, c_int, c_bool, ERROR)
save_report = function("gs_report_save_json", c_bool, JSON, c_int, PATH, ERROR)
can_write = function("gs_file_can_write", c_bool, PATH, ERROR)
terminal_width = function("gs_terminal_width", c_int, c_int)
wants_colour = function("gs_wants_colour", c_bool, c_int)
