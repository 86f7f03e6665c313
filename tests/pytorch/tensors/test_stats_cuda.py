"""The CUDA kernel on a real device, against the CPU's results.

Tensors are made on the host and copied, so that under compute-sanitizer little else runs:

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer \\
        python -m pytest tests/pytorch/tensors/test_stats_cuda.py -k 'not long'
"""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gradsan.pytorch.tensors.stats import compare, cuda_obstacle

pytestmark = pytest.mark.gpu

DEVICE = "cuda"
FAST = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
UNSIGNED = (torch.uint64, torch.uint32, torch.uint16, torch.uint8, torch.bool)
DTYPES = (*FAST, *FLOAT8, torch.complex128, torch.complex64, *SIGNED, *UNSIGNED)
LAYOUTS = {
    "dense": lambda cube: cube,
    "permuted": lambda cube: cube.permute(2, 0, 1),
    "gaps": lambda cube: cube[:, 1:, ::2],
    "unaligned": lambda cube: cube.flatten()[1:],
    "broadcast": lambda cube: cube[:, :1].expand(-1, 5, -1),
    "scalar": lambda cube: cube[3, 2, 1],
    "empty": lambda cube: cube[:0],
}


@pytest.fixture(autouse=True)
def _seeded_and_on_the_device():
    torch.manual_seed(0)
    yield
    assert cuda_obstacle() is None


def noise(dtype, *shape):
    numbers = 20 * torch.randn(shape, dtype=dtype if dtype.is_complex else torch.float64)
    return (numbers.abs() if dtype in UNSIGNED else numbers).to(dtype)


def to_device(tensor):
    """Keeps the strides and the offset, which `Tensor.to` would tidy away."""
    storage = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).to(DEVICE)
    moved = storage.view(tensor.dtype)
    return moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def assert_same(found, expected, label):
    for name, _ in expected._fields_:
        ours, theirs = getattr(found, name), getattr(expected, name)
        if isinstance(theirs, float):
            relative = 1e-15 if name == "max_error" else 8e-6
            absolute = 16e-6 if name == "cosine" else 0
            theirs = pytest.approx(theirs, rel=relative, abs=absolute, nan_ok=True)
        assert ours == theirs, f"{name} of {label}"


def assert_matches_cpu(groups):
    found = compare([[to_device(tensor) for tensor in group] for group in groups])
    for group, ours, theirs in zip(groups, found, compare(groups), strict=True):
        label = [(tensor.dtype, tuple(tensor.shape), tensor.stride()) for tensor in group]
        assert_same(ours.stats, theirs.stats, label)
        assert_same(ours.other_stats, theirs.other_stats, label)


def test_every_pair_of_dtypes():
    pairs = itertools.product(DTYPES, repeat=2)
    assert_matches_cpu([(noise(first, 1031), noise(second, 1031)) for first, second in pairs])


def test_lengths_around_every_boundary():
    edges = (4, 1024, 8192, 32768, 65536)
    lengths = [edge + more for edge in edges for more in (-3, -1, 0, 1, 4)]
    assert_matches_cpu(
        [
            (noise(dtype, n), noise(dtype, n), noise(torch.float32, n))
            for dtype in FAST
            for n in lengths
        ]
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_with_tied_errors(layout):
    cubes = [[torch.randint(9, (41, 43, 47)).to(dtype) for _ in range(3)] for dtype in FAST]
    groups = [[LAYOUTS[layout](cube) for cube in group] for group in cubes]
    mismatched = [(value.contiguous(), reference) for value, reference, _ in groups]
    assert_matches_cpu(groups + mismatched)


def test_every_pattern_of_16_and_8_bits():
    groups = []
    for dtype in (torch.float16, torch.bfloat16, *FLOAT8):
        integers = torch.int16 if dtype.itemsize == 2 else torch.int8
        bits = torch.arange(256**dtype.itemsize).to(integers)
        finite = bits[bits.view(dtype).float().isfinite()]
        groups += [(some.view(dtype), some.view(dtype).float()) for some in (bits, finite)]
    assert_matches_cpu(groups)


def test_nan_infinity_and_zeros():
    groups = []
    for dtype in (*FAST, torch.complex64):
        value, reference, zeros = noise(dtype, 70001), noise(dtype, 70001), torch.zeros(70001)
        for side, special in itertools.product((value, reference), (math.nan, math.inf, -math.inf)):
            side[torch.randint(70001, (40,))] = special
            side[5] = special
        groups += [(value, reference, zeros), (zeros, -zeros.to(dtype)), (zeros * math.nan, value)]
    assert_matches_cpu(groups)


def test_tiny_and_huge_values():
    scales = [(torch.float64, scale) for scale in (1e-300, 1e-160, 1e160, 1e300)]
    scales += itertools.product((torch.float32, torch.bfloat16), (1e-40, 1e-30, 1e-20, 1e30))
    pairs = [(dtype, noise(torch.float64, 2, 40000) * scale) for dtype, scale in scales]
    assert_matches_cpu([tuple(pair.to(dtype)) for dtype, pair in pairs])


def test_a_long_tensor_repeats_exactly():
    reference = torch.randn(1 << 20).bfloat16().repeat(70)
    value = reference.roll(1)
    value[-12345] = 100
    assert_matches_cpu([(value, reference)])
    pair = (value.to(DEVICE), reference.to(DEVICE))
    assert len({bytes(compare([pair])[0].stats) for _ in range(5)}) == 1


def test_a_tensor_too_long_for_32_bits():
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB of device memory")
    count = 2**32 + 100
    spike = torch.zeros(count + 4, dtype=torch.bfloat16, device=DEVICE)
    spike[-1] = 3
    stats = compare([(spike[4:], spike[:-4])])[0].stats
    assert (stats.max_index, stats.distance) == (count - 1, 3)


def test_threads_wait_for_work_queued_on_their_own_streams():
    def distance_after_slow_work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            value, reference = torch.zeros(2, 4096, device=DEVICE)
            torch.cuda._sleep(20_000_000)
            return compare([(value.fill_(number), reference)])[0].stats.distance

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(distance_after_slow_work, range(8))) == [64 * n for n in range(8)]
