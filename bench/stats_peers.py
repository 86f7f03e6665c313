"""What the benchmarks of the statistics share: inputs, PyTorch's way to the same sums, timing."""

import time
from collections.abc import Callable, Mapping

import torch
from torch import Tensor


def noisy_pair(
    shape: tuple[int, ...], dtypes: tuple[torch.dtype, torch.dtype], device: str
) -> tuple[Tensor, Tensor]:
    """A value and its reference, 1% apart."""
    reference = torch.randn(shape, device=device)
    value = torch.randn(shape, device=device).mul_(0.01).add_(reference)
    return value.to(dtypes[0]), reference.to(dtypes[1])


def four_sums(value: Tensor, reference: Tensor) -> tuple[Tensor, ...]:
    """Less than gradsan computes: no largest error, and one NaN spoils everything."""
    value, reference = value.float(), reference.float()
    gap = value - reference
    products = (value * value, reference * reference, gap * gap, value * reference)
    return tuple(product.sum() for product in products)


def statistics(value: Tensor, reference: Tensor) -> tuple[Tensor, ...]:
    """The sums over finite pairs, the largest error and where it is, and counts of NaN and inf."""
    value, reference = value.flatten().float(), reference.flatten().float()
    counts = [
        test(side).sum() for side in (value, reference) for test in (torch.isnan, torch.isinf)
    ]
    finite = value.isfinite() & reference.isfinite()
    value, reference = value.where(finite, 0), reference.where(finite, 0)
    return (*four_sums(value, reference), *(value - reference).abs().max(0), *counts)


def best_seconds(
    runs: Mapping[str, Callable[[], object]],
    repeats: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Each run's shortest time, after a warm-up. They take turns, so a busy spell hits them all."""
    best = dict.fromkeys(runs, float("inf"))
    for run in runs.values():
        run()
    for _ in range(repeats):
        for name, run in runs.items():
            start = clock()
            run()
            best[name] = min(best[name], clock() - start)
    return best


def name_of(*dtypes: torch.dtype) -> str:
    return " / ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)


def require_agreement(distance: float, squared: Tensor) -> None:
    """A timing means nothing unless gradsan and its peer computed the same thing."""
    if not abs(distance / float(squared) ** 0.5 - 1) < 1e-2:
        raise SystemExit(f"gradsan's distance is {distance}, its peer's {float(squared) ** 0.5}")
