"""Inductor with gradsan's cures: the pin, and operators left uncompiled."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from gradsan.base.errors import naming_what_is_missing
from gradsan.pytorch.backend.uncompiled import compile_around, parse_selectors
from gradsan.pytorch.internals.dynamo import lookup_backend, register_backend
from gradsan.pytorch.internals.inductor import forget_cuda_graphs, inductor_with, partial_backend

NAME = "gradsan"
UNCOMPILED = "gradsan.uncompiled"
# A private option: keys that narrow the analysis's choice of pins, to find out which matter.
PINS = "gradsan.pins"
# Backends that stop after one of these stages.
PARTIAL = ("aot-autograd", "decomposition", "partitioner")


class Backend:
    """A Dynamo backend that takes Inductor's modes and options, and the option `UNCOMPILED`."""

    __name__ = NAME

    def __call__(
        self,
        module: fx.GraphModule,
        examples: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> Any:
        # It imports Inductor's lowerings, which take seconds that merely registering should not.
        with naming_what_is_missing():
            from gradsan.pytorch.backend.pin import PinningPartitioner

        options = dict(options or {})
        selectors = parse_selectors(options.pop(UNCOMPILED, ()))
        rest = functools.partial(self, mode=mode, options=dict(options))
        pins = options.pop(PINS, None)
        if selectors and (split := compile_around(module, selectors, rest)):
            return split
        pinning = functools.partial(
            PinningPartitioner, only=None if pins is None else [*map(tuple, pins)]
        )
        return inductor_with(mode, options, pinning)(module, examples)

    def reset(self) -> None:
        """Dynamo calls this when it forgets its graphs, as it would for Inductor."""
        if torch.cuda.is_initialized():
            forget_cuda_graphs()


def callable_named(name: str) -> Callable[..., Any]:
    """One of Dynamo's backends, or of `PARTIAL`."""
    if name not in PARTIAL:
        return lookup_backend(name)
    return partial_backend(decompose=PARTIAL.index(name) >= 1, partition=PARTIAL.index(name) >= 2)


def register() -> None:
    """Makes `backend="gradsan"` work where the package is importable but not installed."""
    if NAME not in torch.compiler.list_backends(exclude_tags=()):
        register_backend(NAME, Backend())
