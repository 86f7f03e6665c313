"""Makes eager, float64 and compiled runs of a random program draw the same numbers.

PyTorch's random kernels fill memory in an order that depends on dtype and layout. Inside
`aligned_draws` each one becomes a function of the generator's state and the logical position.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.tags import draws
from gradsan.pytorch.internals.dispatch import TorchDispatchMode, in_this_thread, replacing_kernels
from gradsan.pytorch.internals.operators import (
    FUSED_ATTENTION,
    composite_kernel_of,
    decomposition_of,
    formals,
)

_STEPS = 1 << 24


class _Drawn(TorchDispatchMode):
    """`rand_like` gives its argument."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_draw = func is torch.ops.aten.rand_like.default
        return args[0].clone() if is_draw else func(*args, **(kwargs or {}))


class Draws:
    """Draws numbers, and keeps a fingerprint of each draw so that two runs can be matched.

    `as_on_gpu` is for a program that was compiled for one, and has been moved to the CPU.
    """

    def __init__(self, *, as_on_gpu: bool = False) -> None:
        self._as_on_gpu = as_on_gpu
        self.log: set[tuple[int, ...]] = set()
        self.kernels: dict[str, Any] = {
            "native_dropout": self._native_dropout,
            "bernoulli_.float": self._bernoulli,
            "bernoulli_.Tensor": self._bernoulli,
            "bernoulli.p": self._new_bernoulli,
            "uniform_": self._uniform,
            "normal_": self._normal,
            "exponential_": self._exponential,
        }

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

    def _bernoulli(self, x: Tensor, p: Any = 0.5, *, generator: Any = None) -> Tensor:
        numbers = self.uniform(x.shape, x.device, generator)
        # Eager dropout on a CPU keeps with one probability, where Inductor's drops with the other.
        # Anywhere else this is the test in Inductor's decomposition of `bernoulli`.
        may_be_dropout = x.is_cpu and not self._as_on_gpu and not isinstance(p, Tensor)
        return x.copy_(numbers > 1 - p if may_be_dropout else numbers < p)

    def _new_bernoulli(self, x: Tensor, p: float, *, generator: Any = None) -> Tensor:
        return self._bernoulli(torch.empty_like(x), p, generator=generator)

    def _uniform(
        self, x: Tensor, low: float = 0, high: float = 1, *, generator: Any = None
    ) -> Tensor:
        return x.copy_(low + (high - low) * self.uniform(x.shape, x.device, generator))

    def _normal(
        self, x: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None
    ) -> Tensor:
        return x.copy_(mean + std * self.normal(x.shape, x.device, generator))

    def _exponential(self, x: Tensor, rate: float = 1, *, generator: Any = None) -> Tensor:
        """By the compiler's decomposition, whose formula differs between releases."""
        numbers = self.uniform(x.shape, x.device, generator).double()
        with in_this_thread(_Drawn()):
            return x.copy_(decomposition_of(torch.ops.aten.exponential.default)(numbers, rate))


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return torch.native_dropout(x, p, train)[0] if train and p else x.clone()


# On a CPU, eager dropout does not go through native_dropout, as the compiler's and a GPU's do.
NATIVE_DROPOUT = {("dropout", "AutogradCPU"): _dropout}


def _refuse_fused(*_: Any, **__: Any) -> None:
    raise ObstacleError("the program insists on a fused attention kernel, which cannot be aligned")


@contextlib.contextmanager
def aligned_draws(*, plain_attention: bool = False) -> Iterator[Draws]:
    """Replaces PyTorch's random kernels, in the whole process, until the context ends.

    With `plain_attention`, dropout inside attention goes through those kernels too.
    """
    aligned = Draws()
    kernels = {(name, key): k for name, k in aligned.kernels.items() for key in ("CPU", "CUDA")}
    kernels |= NATIVE_DROPOUT
    if plain_attention:
        kernels |= {(name, "CUDA"): _refuse_fused for name in FUSED_ATTENTION}
    plain = sdpa_kernel(SDPBackend.MATH) if plain_attention else contextlib.nullcontext()
    with replacing_kernels(kernels), plain:
        yield aligned


class OwnDraws(TorchDispatchMode):
    """Like `aligned_draws`, but for one thread, and from generators of its own."""

    supports_higher_order_operators = True

    def __init__(self, *, as_on_gpu: bool = False) -> None:
        super().__init__()
        self.draws, self.used = Draws(as_on_gpu=as_on_gpu), False
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not draws(func, args, kwargs):
            return func(*args, **kwargs)
        self.used = True
        kernel = self.draws.kernels.get(func.name().removeprefix("aten::"))
        if kernel := kernel or composite_kernel_of(func):
            # Such a kernel draws through other operators, which come back here.
            with in_this_thread(self):
                return kernel(*args, **kwargs)
        if not any(one.name == "generator" and one.kwarg_only for one in formals(func)):
            raise ObstacleError(f"{func.overloadpacket} draws only from the job's own generator")
        device = next(arg.device for arg in args if isinstance(arg, Tensor))
        return func(*args, **kwargs | {"generator": self.generator(device)})

    def generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(0)
        return self._generators[device]
