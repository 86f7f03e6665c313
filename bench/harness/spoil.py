"""Spoils one result of Inductor's compiled backward code, underneath gradsan's recording."""

import contextlib
from unittest import mock

import torch
from torch._inductor.output_code import CompiledFxGraph


def scale(gradient, size):
    return gradient * (1 + size)


def noise(gradient, size):
    extra = torch.randn(gradient.shape, generator=torch.Generator().manual_seed(0)).to(
        gradient.device
    )
    return gradient + extra * (size * gradient.float().norm() / extra.norm())


def drop(gradient, size):
    """Zeroes the leading elements that hold `size` of the norm, and the last of them in part."""
    squares = gradient.double().flatten().square()
    left = size**2 * squares.sum() - (squares.cumsum(0) - squares)
    lost = (left.clamp(min=0) / squares).nan_to_num(0).clamp(max=1).sqrt()
    return gradient * (1 - lost.view(gradient.shape))


KINDS = (scale, noise, drop)


@contextlib.contextmanager
def spoiling(shape, kind, size):
    """Spoils the first gradient of this shape that each backward graph returns."""
    original = CompiledFxGraph.__call__

    def call(compiled, inputs):
        results = list(original(compiled, inputs))
        for place, result in enumerate(results if compiled.fx_kwargs.get("is_backward") else ()):
            if isinstance(result, torch.Tensor) and list(result.shape) == list(shape):
                results[place] = result.clone().copy_(kind(result, size))
                break
        return results

    with mock.patch.object(CompiledFxGraph, "__call__", call):
        yield
