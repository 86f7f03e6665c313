"""The CUDA statistics beside a device copy, Inductor, and PyTorch's operations per tensor.

PYTHONPATH=python python bench/stats_cuda.py

Times are the host's, from the call until the results are back.
"""

import argparse
import time

import torch
from stats_peers import best_seconds, four_sums, name_of, noisy_pair, require_agreement, statistics
from torch import Tensor

from gradsan.pytorch.tensors.stats import compare, cuda_obstacle


def gpt2_small_shapes() -> list[tuple[int, ...]]:
    width = 768
    norm = [(width,), (width,)]
    layer = [*norm, *norm]
    for inputs, outputs in ((1, 3), (1, 1), (1, 4), (4, 1)):
        layer += [(inputs * width, outputs * width), (outputs * width,)]
    return [(50257, width), (1024, width), *layer * 12, *norm]


def wait(_queued: object = None) -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def per_tensor(pairs: list[tuple[Tensor, Tensor]]) -> None:
    """The host waits once, at the end, which is the most that this way can be helped."""
    rows = [statistics(*pair) for pair in pairs]
    for column in zip(*rows, strict=True):
        torch.stack(column).cpu()


def gradients(dtype: torch.dtype, device: str, repeats: int) -> None:
    pairs = [noisy_pair(shape, (dtype, dtype), device) for shape in gpt2_small_shapes()]
    require_agreement(compare(pairs)[-1].stats.distance, statistics(*pairs[-1])[2])
    runs = {"gradsan": lambda: compare(pairs), "PyTorch": lambda: per_tensor(pairs)}
    ours, theirs = best_seconds(runs, min(repeats, 5)).values()
    print(
        f"GPT-2 small, {len(pairs)} gradients, {name_of(dtype)}: gradsan {ours * 1e3:.2f} ms, "
        f"PyTorch per tensor {theirs * 1e3:.2f} ms, {theirs / ours:.1f} times as long"
    )


def against_peers(dtype: torch.dtype, size: int, device: str, repeats: int) -> None:
    pair = noisy_pair((size // 2 // dtype.itemsize,), (dtype, dtype), device)
    target = torch.empty_like(pair[0])
    fused = torch.compile(statistics, dynamic=False)
    bare = torch.compile(four_sums, dynamic=False)
    require_agreement(compare([pair])[0].stats.distance, fused(*pair)[2])
    # A copy of one tensor moves as many bytes as a read of both.
    runs = {
        "gradsan": lambda: compare([pair]),
        "copy": lambda: wait(target.copy_(pair[0])),
        "Inductor": lambda: wait(fused(*pair)),
        "Inductor, four bare sums": lambda: wait(bare(*pair)),
    }
    seconds = best_seconds(runs, repeats)
    print(f"{name_of(dtype)}, {size >> 20} MiB in the two tensors")
    for name, taken in seconds.items():
        share = seconds["copy"] / taken
        print(f"  {name:26}{taken * 1e3:8.3f} ms{size / taken / 1e9:8.0f} GB/s{share:6.0%} of copy")


def alone(title: str, group: tuple[Tensor, ...], repeats: int) -> None:
    seconds = best_seconds({"gradsan": lambda: compare([group])}, repeats)["gradsan"]
    size = sum(tensor.nbytes for tensor in group)
    print(f"{title:28}{size >> 20:6} MiB{seconds * 1e3:9.3f} ms{size / seconds / 1e9:8.0f} GB/s")


def other_inputs(size: int, device: str, repeats: int) -> None:
    value, reference = noisy_pair((size // 8 // 4096, 4096), (torch.float32,) * 2, device)
    alone("one row", (value[0], reference[0]), repeats)
    alone("bfloat16", (value.bfloat16(), reference.bfloat16()), repeats)
    alone("bfloat16 / float32", (value.bfloat16(), reference), repeats)
    alone("float32 / float64", (value, reference.double()), repeats)
    alone("float32, three tensors", (value, reference, value.clone()), repeats)
    alone("float32, both transposed", (value.T, reference.T), repeats)
    alone("float32, one transposed", (value.T.contiguous(), reference.T), repeats)
    alone("float32, near 1e-30", (value * 1e-30, reference * 1e-30), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=4096, help="of both tensors together")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    size, device = options.megabytes << 20, options.device
    torch.manual_seed(0)
    ones = torch.ones(4, device=device)
    start = time.perf_counter()
    compare([(ones, ones)])
    if cuda_obstacle():
        raise SystemExit(cuda_obstacle())
    name = torch.cuda.get_device_name(device) if ones.is_cuda else device
    print(f"{name}, torch {torch.__version__}; first call {time.perf_counter() - start:.1f} s")
    for dtype in (torch.bfloat16, torch.float32):
        gradients(dtype, device, options.repeats)
    other_inputs(size // 2, device, options.repeats)
    for dtype in (torch.bfloat16, torch.float32):
        against_peers(dtype, size, device, options.repeats)


if __name__ == "__main__":
    main()
