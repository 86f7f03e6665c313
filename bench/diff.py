"""Time and memory of `gradsan diff`, beside safetensors with PyTorch.

    make dev && python bench/diff.py [--gigabytes 4] [--folder DIR]

The files are read from the page cache, so the machine needs the memory to hold two of them. This
script imports nothing large, because a child's peak memory counts its parent's.
"""

import argparse
import array
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).resolve().parent
EXECUTABLE = BENCH.parent / "python/gradsan/gradsan"
ELEMENT_BYTES = {"BF16": 2, "F32": 4}
PATTERN_ELEMENTS = 1 << 18


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def pattern(dtype: str, noise: float) -> bytes:
    values, errors = random.Random(0), random.Random(1)
    floats = (values.gauss(0, 1) + noise * errors.gauss(0, 1) for _ in range(PATTERN_ELEMENTS))
    raw = array.array("f", floats).tobytes()
    return raw if dtype == "F32" else array.array("H", raw)[1::2].tobytes()


def write_pair(folder: Path, dtype: str, tensors: int, size: float) -> list[Path]:
    """Writes two files of `size` bytes that differ by a little noise."""
    elements = int(size) // tensors // ELEMENT_BYTES[dtype]
    step = elements * ELEMENT_BYTES[dtype]
    entries = (
        f'"layers.{i}.weight":{{"dtype":"{dtype}","shape":[{elements}],'
        f'"data_offsets":[{i * step},{(i + 1) * step}]}}'
        for i in range(tensors)
    )
    header = ("{" + ",".join(entries) + "}").encode()
    header += b" " * (-len(header) % 8)
    paths = [folder / "a.safetensors", folder / "b.safetensors"]
    for path, noise in zip(paths, (0, 1e-4), strict=True):
        block = pattern(dtype, noise)
        with open(path, "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for left in range(tensors * step, 0, -len(block)):
                file.write(block[:left])
            file.flush()
            os.fsync(file.fileno())
    return paths


def run(*command: str | Path) -> tuple[Usage, bytes]:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{command[0]} failed:\n{output.decode()}")
    return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6), output


def measure(label: str, paths: list[Path], repeats: int) -> Usage:
    runs = [run(EXECUTABLE, "diff", *paths)[0] for _ in range(repeats)]
    best = min(runs)._replace(megabytes=max(usage.megabytes for usage in runs))
    print(f"{label:40}{best.seconds:8.3f} s{best.cpu_seconds:8.3f} s CPU{best.megabytes:7.0f} MB")
    return best


def compare_with_peer(paths: list[Path], ours: Usage, repeats: int) -> None:
    runs = [run(sys.executable, BENCH / "diff_peer.py", *paths) for _ in range(repeats)]
    results = [json.loads(output) for _, output in runs]
    seconds = min(result["seconds"] for result in results)
    print(
        f"{'  safetensors with PyTorch':40}{seconds:8.3f} s{runs[0][0].megabytes:21.0f} MB"
        f"   gradsan is {seconds / ours.seconds:.1f} times faster"
    )
    report = paths[0].with_name("report.json")
    run(EXECUTABLE, "diff", *paths, "--json", report)
    for tensor in json.loads(report.read_text())["tensors"]:
        for key, expected in results[0]["figures"][tensor["name"]].items():
            # The peer's float32 sums are the less exact side.
            if not math.isclose(tensor[key], expected, rel_tol=0.02):
                sys.exit(f"{tensor['name']}: {key} is {tensor[key]}, and the peer's {expected}")


def print_growth(what: str, small: Usage, large: Usage) -> None:
    print(
        f"  ten times the {what}: {large.seconds / small.seconds:.1f} times the time, "
        f"{large.cpu_seconds / small.cpu_seconds:.1f} times the CPU time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="size of each file")
    parser.add_argument("--folder", help="where the temporary files go")
    parser.add_argument("--repeats", type=int, default=5, help="the best run is shown")
    options = parser.parse_args()
    size = options.gigabytes * 1e9
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:

        def case(dtype: str, tensors: int, size: float, *, peer: bool = False) -> Usage:
            paths = write_pair(Path(folder), dtype, tensors, size)
            label = f"2 x {size / 1e9:g} GB, {dtype}, {tensors} tensors"
            usage = measure(label, paths, options.repeats)
            if peer:
                compare_with_peer(paths, usage, options.repeats)
            return usage

        case("F32", 100, size, peer=True)
        large = case("BF16", 100, size, peer=True)
        print_growth("bytes", case("BF16", 100, size / 10), large)
        case("BF16", 1, size)
        print_growth("tensors", case("BF16", 10_000, 1e7), case("BF16", 100_000, 1e8))


if __name__ == "__main__":
    main()
