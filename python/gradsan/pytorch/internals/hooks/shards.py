"""Where a rank's part of a DTensor lies. A plain tensor is a whole."""

from typing import Any

from torch import Tensor


def corner_of(tensor: Any) -> list[int]:
    """The indices of the part's first element."""
    if not hasattr(tensor, "to_local"):
        return [0] * tensor.dim()
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset as place

    return [*map(int, place(tensor.shape, tensor.device_mesh, tensor.placements)[1])]


def reduced_like(gradient: Any, weight: Any) -> Tensor:
    """A gradient may still be a partial sum, which the optimizer's first operator would reduce."""
    if getattr(gradient, "placements", None) == getattr(weight, "placements", None):
        return gradient
    placed = gradient.redistribute(placements=weight.placements)
    if hasattr(placed._local_tensor, "wait"):
        placed._local_tensor = placed._local_tensor.wait()
    return placed
