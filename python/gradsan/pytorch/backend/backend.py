"""Inductor with gradsan's cures: the pin, and operators left uncompiled."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from gradsan.base.errors import naming_what_is_missing
from gradsan.pytorch.backend.uncompiled import compile_around, parse_selectors
from gradsan.pytorch.internals.dynamo import register_backend
from gradsan.pytorch.internals.inductor import forget_cuda_graphs, inductor_with

if TYPE_CHECKING:
    from gradsan.pytorch.backend.pin import PinKey

NAME = "gradsan"
UNCOMPILED = "gradsan.uncompiled"


class Backend:
    """A Dynamo backend that takes Inductor's modes and options, and the option `UNCOMPILED`."""

    __name__ = NAME

    def __init__(self, pins: "Collection[PinKey] | None" = None) -> None:
        """`pins` narrows the analysis's choice, to find out which of them matter."""
        self._pins = pins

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
        rest = functools.partial(self, mode=mode, options=options)
        if selectors and (split := compile_around(module, selectors, rest)):
            return split
        pinning = functools.partial(PinningPartitioner, only=self._pins)
        return inductor_with(mode, options, pinning)(module, examples)

    def reset(self) -> None:
        """Dynamo calls this when it forgets its graphs, as it would for Inductor."""
        if torch.cuda.is_initialized():
            forget_cuda_graphs()


def register() -> None:
    """Makes `backend="gradsan"` work where the package is importable but not installed."""
    if NAME not in torch.compiler.list_backends(exclude_tags=()):
        register_backend(NAME, Backend())
