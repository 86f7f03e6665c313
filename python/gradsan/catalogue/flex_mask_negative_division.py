"""FlexAttention over a clean and a draft stream.

Each draft token sees earlier clean groups and its own draft group.
"""

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

HALF, GROUP = 1024, 4


def visible(b, h, row, col):
    row_group, col_group = (row - HALF - GROUP) // GROUP, (col - HALF - GROUP) // GROUP
    live = (row - HALF) % GROUP != GROUP
    clean = (row < HALF) & (col < HALF) & (col < row + GROUP)
    history = (row >= HALF) & (col < HALF) & live & (col <= (row_group + 1) * GROUP)
    own = (row >= HALF) & (col >= HALF) & live & (row_group == col_group)
    return clean | history | own


def case(device):
    n = 2 * HALF
    q, k, v = (torch.randn(1, 2, n, 64, device=device, requires_grad=True) for _ in range(3))
    if torch.device(device).type == "cpu":
        # FlexAttention has no CPU backward, so use dense attention with the same mask.
        at = torch.arange(n)
        dense = visible(0, 0, at[:, None], at[None, :])
        return (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dense)), (q, k, v)
    blocks = create_block_mask(visible, None, None, n, n, device=device)
    return (lambda q, k, v: flex_attention(q, k, v, block_mask=blocks)), (q, k, v)
