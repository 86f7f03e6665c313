"""A learned flow warps a wide image in bfloat16."""

import torch


@torch.compiler.disable
def in_eager_mode(image, grid):
    return torch.nn.functional.grid_sample(image, grid, align_corners=False)


def warp(image, grid):
    return in_eager_mode(image, grid)


def case(device):
    image, grid = torch.randn(1, 2, 96, 96), torch.rand(1, 16, 16, 2) * 2 - 1
    return warp, tuple(one.to(device, torch.bfloat16).requires_grad_() for one in (image, grid))
