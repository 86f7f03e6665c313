"""The binding to src/operators, whose headers describe each call."""

import ctypes
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_size_t, c_void_p

from gradsan.core.native import ERROR, JSON, TEXT, fields, function
from gradsan.core.stats import Stats


class Link(ctypes.Structure):
    """`gs_link`."""

    _fields_ = fields((c_int32, "status"), (c_double, "error floor"))


class Update(ctypes.Structure):
    """`gs_update`."""

    _fields_ = fields((Stats, "stats"), (c_double, "size lost"))


spread = function("gs_links_spread", c_bool, POINTER(Link), c_size_t, c_void_p, c_size_t, ERROR)
operator_cause = function("gs_operator_cause", JSON, TEXT, JSON, JSON, ERROR)
judge_update = function("gs_judge_update", None, c_void_p, c_size_t, c_int, POINTER(Update))
loses_much = function("gs_loses_much", c_bool, c_double, c_double)
