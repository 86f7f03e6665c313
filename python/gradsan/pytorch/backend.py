"""Inductor with gradsan's cures: the pin, and operators left uncompiled."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import fx

from gradsan.pytorch.pin import PinKey, PinningPartitioner
from gradsan.pytorch.uncompiled import compile_around

UNCOMPILED = "gradsan.uncompiled"


class Backend:
    """A Dynamo backend that takes Inductor's modes and options, and the option `UNCOMPILED`."""

    __name__ = "gradsan"

    def __init__(self, pins: Collection[PinKey] | None = None) -> None:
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
        options = dict(options or {})
        selectors = options.pop(UNCOMPILED, ())
        if isinstance(selectors, str):
            raise TypeError(
                f"the option {UNCOMPILED} takes a list of 'FILE:LINE' or 'FILE:LINE:OPERATOR'"
            )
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
