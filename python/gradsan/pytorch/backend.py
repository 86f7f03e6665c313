"""Inductor with gradsan's cures: the pin, and operators left uncompiled."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch._inductor.config
from torch import fx

from gradsan.pytorch.uncompiled import compile_around, parse_selectors

if TYPE_CHECKING:
    from gradsan.pytorch.pin import PinKey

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
        from gradsan.pytorch.pin import PinningPartitioner

        options = dict(options or {})
        selectors = parse_selectors(options.pop(UNCOMPILED, ()))
        rest = functools.partial(self, mode=mode, options=options)
        if selectors and (split := compile_around(module, selectors, rest)):
            return split
        inductor = torch._TorchCompileInductorWrapper(mode, options, None)
        inner = options.get("custom_partitioner_fn", torch._inductor.config.custom_partitioner_fn)
        inductor.config["custom_partitioner_fn"] = PinningPartitioner(inner, self._pins)
        return inductor(module, examples)

    def reset(self) -> None:
        """Dynamo calls this when it forgets its graphs, as it would for Inductor."""
        if torch.cuda.is_initialized():
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


def register() -> None:
    """Makes `backend="gradsan"` work where the package is importable but not installed."""
    if NAME not in torch.compiler.list_backends(exclude_tags=()):
        torch._dynamo.register_backend(Backend(), name=NAME)
