"""The binding to src/twins: comparing the launches of a script."""

from gradsan.core.native import ERROR, JSON, function

SKETCH_LENGTH = 2008

compare_twins = function("gs_twins_compare_json", JSON, JSON, ERROR)
join_twins = function("gs_twins_join_json", JSON, JSON, JSON, ERROR)
