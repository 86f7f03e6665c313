"""Copying tensors faithfully."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

LOW_PRECISION = (torch.bfloat16, torch.float16)


def is_inexact(dtype: torch.dtype | None) -> bool:
    return dtype is not None and (dtype.is_floating_point or dtype.is_complex)


def is_plain(tensor: Tensor) -> bool:
    """Dense, and of no subclass."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return plain and tensor.layout == torch.strided and not tensor.is_nested


def wide_dtype(dtype: torch.dtype, wide: torch.dtype) -> torch.dtype:
    """What `dtype` becomes in a replay whose real numbers are `wide`."""
    if dtype.is_complex:
        return wide.to_complex()
    return wide if dtype.is_floating_point else dtype


def laid_out(
    tensor: Tensor,
    strides: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """A copy with the given strides, which may have gaps and zeros."""
    copy = torch.empty_strided(
        tensor.shape, strides, dtype=dtype or tensor.dtype, device=device or tensor.device
    )
    return overwrite(copy, tensor)


def overwrite(target: Tensor, source: Tensor) -> Tensor:
    """`copy_`, into a target that may be expanded."""
    if is_plain(target) and 0 in target.stride():
        distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in target.stride())
        target[distinct].copy_(source[distinct])
        return target
    return target.copy_(source)


def duplicate(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy with the same strides."""
    if not is_plain(tensor):
        return tensor.detach().to(dtype or tensor.dtype, copy=True)
    return laid_out(tensor.detach(), tensor.stride(), dtype)


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def writable_alias(leaf: Tensor) -> Tensor:
    """A non-leaf with the leaf's memory and layout, whose gradient is the leaf's."""
    return _Alias.apply(leaf)


def random_tangent(output: Tensor, generator: torch.Generator) -> Tensor:
    """Numbers between -2 and 2, never 0, that half precision holds exactly."""
    shape = (*output.shape, 2) if output.is_complex() else output.shape
    whole = torch.randint(-64, 64, shape, generator=generator, dtype=torch.int8, device="cpu")
    numbers = whole.to(output.device).to(torch.get_default_dtype()).add_(0.5).div_(32)
    return torch.view_as_complex(numbers) if output.is_complex() else numbers


def jittered(tensor: Tensor, size: float, phase: float) -> Tensor:
    """Each element moved by up to `size` of itself. Equal ones stay equal, and whole ones whole."""
    mantissa = torch.frexp(tensor).mantissa
    moved = tensor * (1 + size * torch.sin(mantissa * 1e5 * (1 + phase)))
    return torch.where(tensor.isfinite() & (tensor != tensor.round()), moved, tensor)


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """Of floating dtypes, the one that rounds most; float32 if there is none."""
    return max(dtypes, key=lambda one: torch.finfo(one).eps, default=torch.float32)
