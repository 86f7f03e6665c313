"""The binding to src/stats: views of tensors, and their comparison."""

import ctypes
import functools
from collections.abc import Sequence

from gradsan._native import Error, function, raise_if

MAX_RANK = 16
UNAVAILABLE = 5

_dtype_named = function("gs_dtype_named", ctypes.c_int, ctypes.c_char_p)


@functools.cache
def dtype_code(dtype: object) -> int:
    """The `gradsan_dtype` of a PyTorch dtype, or -1."""
    return int(_dtype_named(str(dtype).removeprefix("torch.").encode()))


class View(ctypes.Structure):
    """`gradsan_view`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("strides", ctypes.c_int64 * MAX_RANK),
    )


class Stats(ctypes.Structure):
    """`gradsan_stats`."""

    _fields_ = (
        ("count", ctypes.c_int64),
        ("norm", ctypes.c_double),
        ("reference_norm", ctypes.c_double),
        ("distance", ctypes.c_double),
        ("error", ctypes.c_double),
        ("cosine", ctypes.c_double),
        ("norm_ratio", ctypes.c_double),
        ("max_error", ctypes.c_double),
        ("max_index", ctypes.c_int64),
        ("nan", ctypes.c_int64),
        ("inf", ctypes.c_int64),
        ("reference_nan", ctypes.c_int64),
        ("reference_inf", ctypes.c_int64),
        ("nonfinite_mismatches", ctypes.c_int64),
        ("unequal", ctypes.c_int64),
    )


class Comparison(ctypes.Structure):
    """`gs_comparison`."""

    _fields_ = (
        ("value", View),
        ("reference", View),
        ("other", View),
        ("has_other", ctypes.c_bool),
        ("stats", Stats),
        ("other_stats", Stats),
    )


_LIST = (ctypes.POINTER(Comparison), ctypes.c_size_t)
_ERROR = ctypes.POINTER(Error)
_on_host = function("gs_compare_list", ctypes.c_bool, *_LIST, _ERROR)
_on_cuda = function(
    "gs_compare_list_cuda",
    ctypes.c_bool,
    *_LIST,
    ctypes.c_int,
    ctypes.c_void_p,
    ctypes.c_char_p,
    _ERROR,
)


_add_box = function(
    "gs_stats_add_box",
    None,
    *[ctypes.POINTER(Stats)] * 2,
    ctypes.c_int32,
    *[ctypes.POINTER(ctypes.c_int64)] * 3,
)


def add_box(total: Stats, part: Stats, shape: Sequence[int], box: Sequence[slice]) -> None:
    """Extends the statistics of a tensor by those of one more box of it."""
    array = ctypes.c_int64 * len(shape)
    starts, stops = array(*(axis.start for axis in box)), array(*(axis.stop for axis in box))
    _add_box(total, part, len(shape), array(*shape), starts, stops)


def compare_on_host(comparisons: Sequence[Comparison]) -> None:
    """Fills in the results of a ctypes array of comparisons."""
    error = Error()
    raise_if(not _on_host(comparisons, len(comparisons), error), error)


def compare_on_cuda(
    comparisons: Sequence[Comparison], device: int, stream: int, nvrtc: bytes | None
) -> None:
    """The same for views of a CUDA device's memory."""
    error = Error()
    raise_if(not _on_cuda(comparisons, len(comparisons), device, stream, nvrtc, error), error)
