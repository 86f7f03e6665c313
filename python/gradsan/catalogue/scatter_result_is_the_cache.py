"""Write rows to a cache twice, and compare the two snapshots that the writes return."""

import torch


def write(cache, rows):
    fresh = cache.slice_scatter(rows, dim=0, start=2, end=4)
    cache.copy_(fresh)
    return fresh


@torch.compiler.disable(recursive=False)
def drift(cache, earlier, later, w):
    first = write(cache, earlier)
    second = write(cache, later)
    return ((second - first) @ w).tanh()


def case(device):
    cache, earlier, later = (torch.randn(rows, 5, device=device) for rows in (6, 2, 2))
    w = torch.randn(5, 3, device=device, requires_grad=True)
    return (lambda *a: drift(*a)), (cache, earlier, later, w)
