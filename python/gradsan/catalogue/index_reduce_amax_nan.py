"""Per-graph maximum of node scores using index_reduce, for a batch holding one graph."""

import torch


def segment_peak(score, seg):
    acc = torch.full((1,), -torch.inf, device=score.device)
    return acc.index_reduce(0, seg, score, "amax", include_self=False)


def case(device):
    arguments = (
        torch.randn(9, device=device, requires_grad=True),
        torch.zeros(9, dtype=torch.long, device=device),
    )
    return segment_peak, arguments
