"""The statistics of real PyTorch tensors, against PyTorch's own arithmetic in float64."""

import ctypes
import importlib.util
import math
from pathlib import Path

import pytest
import torch

from gradsan.core.native import ERROR, PATH, NativeError, function
from gradsan.pytorch.tensors.stats import compare

SMALL_FLOATS = (
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
)


@pytest.mark.parametrize("dtype", SMALL_FLOATS, ids=str)
def test_every_pattern_means_what_it_does_to_pytorch(dtype):
    integers = torch.int16 if dtype.itemsize == 2 else torch.int8
    patterns = torch.arange(256**dtype.itemsize).to(integers).view(dtype)
    decoded = patterns.double()
    stats = compare([(patterns, decoded)])[0].stats
    assert (stats.distance, stats.nonfinite_mismatches) == (0, 0)
    assert (stats.nan, stats.inf) == (decoded.isnan().sum(), decoded.isinf().sum())


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
def test_agrees_with_float64(dtype, scale):
    generator = torch.Generator().manual_seed(0)
    pair = torch.randn(2, 7, 31, 29, 33, generator=generator, dtype=dtype) * scale
    value, reference = pair[0].to(memory_format=torch.channels_last), pair[1]
    stats = compare([(value, reference)])[0].stats

    value, reference = (side.to(torch.complex128).flatten() for side in (value, reference))
    gap = (value - reference).abs()
    cosine = torch.vdot(value, reference).real / value.norm() / reference.norm()
    assert math.isclose(stats.norm, value.norm(), rel_tol=2e-6)
    assert math.isclose(stats.error, gap.norm() / reference.norm(), rel_tol=4e-6)
    assert math.isclose(stats.cosine, cosine, abs_tol=8e-6)
    assert math.isclose(stats.max_error, gap.max(), rel_tol=1e-7)
    assert stats.max_index == gap.argmax()


def test_subnormal_numbers_count_although_pytorch_flushes_them():
    value, reference = torch.full((64,), 3e-44), torch.zeros(64)
    expected = 8 * value[0].item()
    torch.set_flush_denormal(True)
    try:
        stats = compare([(value, reference)])[0].stats
    finally:
        torch.set_flush_denormal(False)
    assert stats.distance == expected > 0


def test_different_shapes_are_refused():
    with pytest.raises(NativeError, match=r"shape \[2, 3\], but the reference has shape \[3, 2\]"):
        compare([(torch.ones(2, 3), torch.ones(3, 2))])


@pytest.mark.every_torch
@pytest.mark.parametrize(
    ("kernel", "architecture", "mark"),
    [
        (0, 90, b"\x7fELF"),
        (0, 990, b".entry gs_compare"),
        (1, 990, b".entry gs_sketch"),
        (2, 90, b"gs_projection_kernel"),
    ],
)
def test_nvrtc_compiles_a_kernel_or_leaves_ptx_for_a_newer_device(kernel, architecture, mark):
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    if not found:
        pytest.skip("this PyTorch came without NVRTC")
    compile_for = function(
        "gs_cuda_compile", ctypes.c_void_p, ctypes.c_int, PATH, ctypes.c_int, ctypes.c_void_p, ERROR
    )
    size = ctypes.c_size_t()
    image = compile_for(kernel, found[0], architecture, ctypes.byref(size))
    assert mark in ctypes.string_at(image, size.value)
    function("gs_free", None, ctypes.c_void_p)(image)
