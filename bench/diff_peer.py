"""The figures of `gradsan diff A B` from safetensors and PyTorch, for bench/diff.py.

Prints the seconds taken, which leave out starting Python and importing, and each tensor's figures.
"""

import json
import sys
import time

from safetensors import safe_open


def main() -> None:
    import torch

    figures = {}
    start = time.perf_counter()
    with safe_open(sys.argv[1], "pt") as file_a, safe_open(sys.argv[2], "pt") as file_b:
        for name in file_a.keys():  # noqa: SIM118
            a = file_a.get_tensor(name).float().flatten()
            b = file_b.get_tensor(name).float().flatten()
            difference = b - a
            norm_a, norm_b = a.norm(), b.norm()
            figures[name] = {
                "error": (difference.norm() / norm_a).item(),
                "cosine": (torch.dot(a, b) / norm_a / norm_b).item(),
                "norm_ratio": (norm_b / norm_a).item(),
                "max_error": difference.abs_().max().item(),
            }
    print(json.dumps({"seconds": time.perf_counter() - start, "figures": figures}))


if __name__ == "__main__":
    main()
