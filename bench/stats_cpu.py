"""The CPU statistics, out of cache, beside a plain read loop, Inductor and NumKong.

PYTHONPATH=python python bench/stats_cpu.py [--threads N]

NumKong (`pip install numkong`) is left out if it is missing.
"""

import argparse
import ctypes
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from stats_peers import best_seconds, four_sums, name_of, noisy_pair, require_agreement, statistics
from torch import Tensor

from gradsan.pytorch.tensors.stats import compare

try:
    import numkong
except ImportError:
    numkong = None

Timer = Callable[[dict[str, Callable[[], object]]], dict[str, float]]

NUMKONG_DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
OTHER_PAIRS = (
    (torch.bfloat16, torch.float32),
    (torch.float32, torch.float64),
    (torch.float64, torch.float64),
    (torch.float8_e4m3fn, torch.float8_e4m3fn),
)


def build_read_loop() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("stats_read.c"), Path(folder, "read.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        read_both = ctypes.CDLL(str(library)).read_both
    read_both.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return lambda first, second: read_both(first.data_ptr(), second.data_ptr(), first.nbytes)


def with_numkong(value: Tensor, reference: Tensor) -> object:
    """Its cheapest way to the cosine and the distance. It has no largest error and no counts."""
    dtype = NUMKONG_DTYPES[value.dtype]
    bits = torch.float32 if dtype == "f32" else torch.uint16
    first, second = value.view(bits).numpy(), reference.view(bits).numpy()
    return numkong.angular(first, second, dtype), numkong.sqeuclidean(first, second, dtype)


def on_threads(work: Callable[[Tensor, Tensor], object], *pair: Tensor) -> Callable[[], object]:
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    pieces = [tensor.chunk(threads) for tensor in pair]
    return lambda: list(pool.map(work, *pieces))


def with_isa(isa: str, value: Tensor, reference: Tensor) -> Callable[[], object]:
    def run() -> None:
        os.environ["GRADSAN_ISA"] = isa
        compare([(value, reference)])
        del os.environ["GRADSAN_ISA"]

    return run


def show(title: str, seconds: dict[str, float], size: int) -> None:
    print(title)
    for name, taken in seconds.items():
        ratio = taken / seconds["gradsan"]
        print(f"  {name:26}{size / taken / 1e9:7.1f} GB/s   gradsan is {ratio:5.2f} times as fast")


def against_peers(dtype: torch.dtype, size: int, read_loop: Any, timer: Timer) -> None:
    pair = noisy_pair((size // 2 // dtype.itemsize,), (dtype, dtype), "cpu")
    fused, fused_sums = (torch.compile(peer, dynamic=False) for peer in (statistics, four_sums))
    require_agreement(compare([pair])[0].stats.distance, fused(*pair)[2])
    runs = {
        "gradsan": lambda: compare([pair]),
        "read loop": on_threads(read_loop, *pair),
        "Inductor": lambda: fused(*pair),
        "Inductor, four sums only": lambda: fused_sums(*pair),
    }
    if numkong:
        runs["NumKong"] = on_threads(with_numkong, *pair)
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        runs["gradsan, avx2"] = with_isa("avx2", *pair)
    runs["gradsan, portable"] = with_isa("portable", *pair)
    show(name_of(dtype), timer(runs), size)


def alone(title: str, group: tuple[Tensor, ...], timer: Timer) -> None:
    seconds = timer({"gradsan": lambda: compare([group])})["gradsan"]
    print(f"{title:40}{sum(tensor.nbytes for tensor in group) / seconds / 1e9:7.1f} GB/s")


def other_inputs(size: int, timer: Timer) -> None:
    for dtypes in OTHER_PAIRS:
        count = size // sum(dtype.itemsize for dtype in dtypes)
        alone(name_of(*dtypes), noisy_pair((count,), dtypes, "cpu"), timer)
    value, reference = noisy_pair((size // 8 // 4000, 4000), (torch.float32,) * 2, "cpu")
    alone("float32, three tensors", (value, reference, value.clone()), timer)
    alone("float32, both transposed", (value.T, reference.T), timer)
    alone("float32, one transposed", (value.T.contiguous(), reference.T), timer)
    alone("float32, near 1e-30", (value * 1e-30, reference * 1e-30), timer)
    alone("float32, all NaN", (value.fill_(torch.nan), reference), timer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--megabytes", type=int, default=512, help="of both tensors together")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    timer = functools.partial(best_seconds, repeats=options.repeats, clock=clock)
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    os.environ["GRADSAN_THREADS"] = str(options.threads)
    peer = f"NumKong {numkong.__version__}" if numkong else "no NumKong"
    print(f"{options.threads} threads, {options.megabytes} MiB, torch {torch.__version__}, {peer}")
    read_loop = build_read_loop()
    for dtype in NUMKONG_DTYPES:
        against_peers(dtype, options.megabytes << 20, read_loop, timer)
    other_inputs(options.megabytes << 20, timer)


if __name__ == "__main__":
    main()
