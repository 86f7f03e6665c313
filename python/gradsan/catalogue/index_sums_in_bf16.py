"""Look up the few rows of a bfloat16 table many times."""

import torch


@torch.compiler.disable
def in_eager_mode(table, ids):
    return table[ids]


def looked_up(table, ids):
    return in_eager_mode(table, ids).double().square().mean()


def case(device):
    table = torch.randn(4, 8, device=device).bfloat16().requires_grad_()
    return looked_up, (table, torch.randint(4, (4096,), device=device))
