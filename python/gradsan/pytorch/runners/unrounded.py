"""Takes the rounding out of a step, and leaves it in the stored weights and the optimizer."""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from gradsan.pytorch.program.state import State
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.tensors.copies import overwrite


@contextlib.contextmanager
def without_rounding(state: State) -> Iterator[None]:
    """Eager code runs in float64. Afterwards tensors and gradients have their own dtypes again."""
    stored = [(tensor, tensor.data) for tensor in state.tensors.values()]
    try:
        state.widen()
        with Float64():
            yield
    finally:
        for tensor, data in stored:
            if tensor.dtype != data.dtype:
                _narrow(tensor, data)


def _narrow(tensor: Tensor, data: Tensor) -> None:
    wide, gradient = tensor.data, tensor.grad if tensor.is_leaf else None
    tensor.data = data
    if gradient is not None:
        tensor.grad = gradient.to(data.dtype)
    if wide.shape == data.shape and not data.is_inference():
        overwrite(data, wide)  # the step may have updated a buffer
