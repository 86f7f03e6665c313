"""The binding to src/stats: views of tensors, their comparison, sketches and projections."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_void_p

from gradsan.core.native import ERROR, PATH, array, fields, function

MAX_RANK = 16
UNAVAILABLE = 5
KEYS, KEYED_BUCKETS, FOLDED_BUCKETS = 65536, 256, 31
SUMS = 253

_dtype_named = function("gs_dtype_named", c_int, ctypes.c_char_p)


@functools.cache
def dtype_code(dtype: object) -> int:
    """The `gradsan_dtype` of a PyTorch dtype, or -1."""
    return int(_dtype_named(str(dtype).removeprefix("torch.").encode()))


class View(ctypes.Structure):
    """`gradsan_view`."""

    _fields_ = fields(
        (c_void_p, "data"),
        (c_int, "dtype"),
        (c_int32, "rank"),
        (c_int64 * MAX_RANK, "shape strides"),
    )


class Stats(ctypes.Structure):
    """`gradsan_stats`."""

    _fields_ = fields(
        (c_int64, "count"),
        (c_double, "norm reference_norm distance error cosine norm_ratio max_error"),
        (c_int64, "max_index nan inf reference_nan reference_inf nonfinite_mismatches unequal"),
    )


class ViewPair(ctypes.Structure):
    """`gs_view_pair`."""

    _fields_ = fields(
        (View, "value reference other"), (c_bool, "has_other"), (Stats, "stats other_stats")
    )


_LIST = (POINTER(ViewPair), ctypes.c_size_t)
compare_on_host = function("gs_compare_list", c_bool, *_LIST, ERROR)
compare_on_cuda = function("gs_compare_list_cuda", c_bool, *_LIST, c_int, c_void_p, PATH, ERROR)
_add_box = function("gs_stats_add_box", None, *[POINTER(Stats)] * 2, c_int32, *[c_void_p] * 3)


def add_box(total: Stats, part: Stats, shape: Sequence[int], box: Sequence[slice]) -> None:
    """Extends the statistics of a tensor by those of one more box of it."""
    lists = (shape, [axis.start for axis in box], [axis.stop for axis in box])
    _add_box(total, part, len(shape), *(array(c_int64, numbers) for numbers in lists))


class Sketch(ctypes.Structure):
    """`gs_sketch`."""

    _fields_ = fields(
        (c_double * KEYED_BUCKETS, "keyed"),
        (c_double * FOLDED_BUCKETS, "folded"),
        (c_double, "squares"),
    )


class SketchItem(ctypes.Structure):
    """`gs_sketch_item`."""

    _fields_ = fields(
        (c_void_p, "keys values base table"),
        (c_int64, "count"),
        (c_int, "dtype"),
        (c_int32, "size"),
    )


_ITEMS = (POINTER(SketchItem), ctypes.c_size_t, POINTER(Sketch))
sketch_on_host = function("gs_sketch_list", c_bool, *_ITEMS, ERROR)
sketch_on_cuda = function("gs_sketch_list_cuda", c_bool, *_ITEMS, c_int, c_void_p, PATH, ERROR)
seed_gradients = function("gs_seed_gradients", None, c_int64, c_double, c_void_p)


class Projection(ctypes.Structure):
    """`gs_projection`."""

    _fields_ = fields((c_double * SUMS, "sums"))


class Projected(ctypes.Structure):
    """`gs_projected`."""

    _fields_ = fields(
        (View, "view"), (c_int64, "first"), (c_int64 * MAX_RANK, "steps"), (c_void_p, "sum")
    )


_PIECES = (POINTER(Projected), ctypes.c_size_t, ctypes.c_uint32)
project_on_host = function("gs_project_list", c_bool, *_PIECES, ERROR)
project_on_cuda = function("gs_project_list_cuda", c_bool, *_PIECES, c_int, c_void_p, PATH, ERROR)
projection_stats = function(
    "gs_projection_stats", None, *[POINTER(Projection)] * 2, c_int64, POINTER(Stats)
)
