"""The kernels that compare and project tensors, beside a copy and Inductor.

python -m bench bandwidth [--device cuda]

Times are the host's, from the call until the results are back. The tensors are out of cache.
"""

import argparse
import os

import torch

from bench.harness import best_seconds
from gradsan.pytorch.tensors.projections import Basis, Projections
from gradsan.pytorch.tensors.stats import compare, cuda_obstacle


@torch.compile(dynamic=False)
def four_sums(value, reference):
    """Less than gradsan computes: no largest error, and one NaN spoils everything."""
    value, reference = value.float(), reference.float()
    products = (value**2, reference**2, (value - reference) ** 2, value * reference)
    return [product.sum() for product in products]


def project(*tensors):
    projections = Projections(Basis(0))
    for key, tensor in enumerate(tensors):
        projections.add(key, tensor.shape, None, tensor)
    projections.flush()


def measure(dtype, options):
    count = (options.megabytes << 19) // dtype.itemsize
    value, reference, target = torch.randn(3, count, device=options.device).to(dtype)
    ours, theirs = compare([(value, reference)])[0].stats.distance, four_sums(value, reference)[2]
    assert abs(ours / float(theirs) ** 0.5 - 1) < 0.01 and not cuda_obstacle()
    # A copy of one tensor moves as many bytes as a read of both.
    runs = {
        "a copy": lambda: target.copy_(value)[0].item(),
        "comparing": lambda: compare([(value, reference)]),
        "projecting": lambda: project(value, reference),
        "Inductor, four sums": lambda: four_sums(value, reference)[0].item(),
    }
    seconds = best_seconds(runs, options.repeats)
    print(dtype)
    for name, taken in seconds.items():
        speed, share = 2 * value.nbytes / taken / 1e9, seconds["a copy"] / taken
        print(f"  {name:22}{speed:8.1f} GB/s{share:6.0%} of a copy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--megabytes", type=int, default=512, help="of both tensors together")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    os.environ["GRADSAN_THREADS"] = str(torch.get_num_threads())
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for dtype in (torch.float32, torch.bfloat16):
        measure(dtype, options)


if __name__ == "__main__":
    main()
