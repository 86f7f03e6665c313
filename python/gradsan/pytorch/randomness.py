"""Makes eager, float64 and compiled runs of a random program draw the same numbers.

PyTorch's random kernels fill memory in an order that depends on dtype and layout. Inside
`aligned_draws` each one becomes a function of the generator's state and the logical position.
"""

import contextlib
import math
import random
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.tensors import forked_rng

_STEPS = 1 << 24


class Draws:
    """Draws numbers, and keeps a fingerprint of each draw so that two runs can be matched."""

    def __init__(self) -> None:
        self.log: set[tuple[int, ...]] = set()

    def uniform(self, shape: Sequence[int], device: torch.device, generator: Any = None) -> Tensor:
        """Contiguous float32 numbers strictly between 0 and 1."""
        integers = torch.empty(shape, dtype=torch.int64, device=device)
        integers.random_(1, _STEPS, generator=generator)
        self.log.add((integers.numel(), *integers.flatten()[:3].tolist()))
        return integers.float() / _STEPS

    def normal(self, shape: Sequence[int], device: torch.device, generator: Any = None) -> Tensor:
        return torch.erfinv(2 * self.uniform(shape, device, generator) - 1) * math.sqrt(2)

    def _native_dropout(self, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
        keep = torch.ones_like(x, dtype=torch.bool)
        if train is False:
            return x.clone(), keep
        # The same test as in Inductor's decomposition.
        keep.copy_(self.uniform(x.shape, x.device) > p)
        return x * keep * (1 / (1 - p) if p < 1 else 0.0), keep

    def _dropout(self, x: Tensor, p: float, train: bool) -> Tensor:
        return torch.native_dropout(x, p, train)[0] if train and p else x.clone()

    def _bernoulli(self, x: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
        return x.copy_(self.uniform(x.shape, x.device, generator) < p)

    def _uniform(
        self, x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None
    ) -> Tensor:
        return x.copy_(low + (high - low) * self.uniform(x.shape, x.device, generator))

    def _normal(
        self, x: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None
    ) -> Tensor:
        return x.copy_(mean + std * self.normal(x.shape, x.device, generator))

    def _exponential(self, x: Tensor, rate: float = 1, *, generator: Any = None) -> Tensor:
        return x.copy_(-self.uniform(x.shape, x.device, generator).log() / rate)


@contextlib.contextmanager
def aligned_draws() -> Iterator[Draws]:
    """Replaces PyTorch's random kernels, in the whole process, until the context ends."""
    draws = Draws()
    kernels = {
        "native_dropout": draws._native_dropout,
        "bernoulli_.float": draws._bernoulli,
        "bernoulli_.Tensor": draws._bernoulli,
        "uniform_": draws._uniform,
        "normal_": draws._normal,
        "exponential_": draws._exponential,
    }
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for device in ("CPU", "CUDA"):
                for name, kernel in kernels.items():
                    library.impl(name, kernel, device)
            # On a CPU, eager dropout does not go through native_dropout as the compiler's does.
            library.impl("dropout", draws._dropout, "AutogradCPU")
        yield draws


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def generator_states() -> list[bytes]:
    """A value that changes whenever PyTorch draws from a default generator."""
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return [bytes(state.tolist()) for state in states]


@contextlib.contextmanager
def preserved_generators() -> Iterator[None]:
    """Restores all that `seed_everything` changes."""
    numpy = sys.modules.get("numpy")
    python_state, numpy_state = random.getstate(), numpy and numpy.random.get_state()
    cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        with forked_rng():
            yield
    finally:
        random.setstate(python_state)
        if numpy:
            numpy.random.set_state(numpy_state)
        if cuda_states:
            torch.cuda.set_rng_state_all(cuda_states)
