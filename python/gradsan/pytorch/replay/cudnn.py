"""Runs cuDNN's operators without touching the plans that the job has cached, or will.

PyTorch keeps one plan for all calls with the same key, and a replay runs in the job's own thread.
So each call here is made to differ from the job's in a part of its key that changes no result.
"""

from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.operators import CUDNN_ATTENTION_BACKWARD
from gradsan.pytorch.tensors.copies import laid_out
from gradsan.pytorch.tensors.layouts import is_channels_last

aten = torch.ops.aten

# The allocator aligns to far more than this, a key tells up to 32 apart, and kernels need 16.
_SHIFT_BYTES = 16
_GAP = 1088  # elements, after each sample of a query. No model's own layout has such a gap.


def _goes_to_cudnn(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _shifted(tensor: Tensor, *, channels_last: bool) -> Tensor:
    """A copy in the layout that cuDNN will ask for, so that PyTorch makes no further one."""
    source = tensor.movedim(1, -1) if channels_last else tensor
    shift = _SHIFT_BYTES // tensor.itemsize
    copy = tensor.new_empty(shift + tensor.numel())[shift:].view(source.shape).copy_(source)
    return copy.movedim(-1, 1) if channels_last else copy


def convolution(image: Tensor, weight: Tensor, *others: Any) -> Any:
    """A convolution that lacks room for its workspace caches another algorithm, with which the job
    would get other bits. Its key has the alignment of its tensors."""
    if _goes_to_cudnn(image):
        weight = _shifted(weight, channels_last=any(map(is_channels_last, (image, weight))))
    return aten.convolution.default(image, weight, *others)


def convolution_backward(gradient: Tensor, image: Tensor, weight: Tensor, *others: Any) -> Any:
    """The key for the weight's gradient lacks the weight, so the smaller other one moves too."""
    if _goes_to_cudnn(image):
        channels_last = any(map(is_channels_last, (image, weight)))
        weight = _shifted(weight, channels_last=channels_last)
        if gradient.numel() < image.numel():
            gradient = _shifted(gradient, channels_last=channels_last)
        else:
            image = _shifted(image, channels_last=channels_last)
    return aten.convolution_backward.default(gradient, image, weight, *others)


def _by_token(tensor: Tensor, gap: int = 0) -> Tensor:
    _, heads, tokens, width = tensor.shape
    strides = (tokens * heads * width + gap, width, heads * width, 1)
    return tensor if tensor.stride() == strides else laid_out(tensor, strides)


def attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    *others: Any,
    **how: Any,
) -> Any:
    """In some releases a plan fixes the strides of the output and its gradient, though its key has
    only those of the inputs. So ours are always the same, and our query's are never the job's."""
    gradient, query, output = _by_token(gradient), _by_token(query, _GAP), _by_token(output)
    return CUDNN_ATTENTION_BACKWARD(gradient, query, key, value, output, *others, **how)
