"""The user's program: a function or module with its arguments."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from gradsan.pytorch.program.arguments import Arguments
from gradsan.pytorch.program.compiler import Compiler
from gradsan.pytorch.program.generators import preserved_generators
from gradsan.pytorch.program.leaves import Leaves
from gradsan.pytorch.program.state import State, named_arguments
from gradsan.pytorch.program.steps import Steps


class Program:
    """Use it inside `preserved`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        compile_keywords: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.function, self.seed = function, seed
        self._arguments = Arguments(args, dict(kwargs or {}))
        args, kwargs = self._arguments.with_leaves
        names = named_arguments(function, args, kwargs)
        self.state = State([("", function), *zip(names, args, strict=True), *kwargs.items()])
        self.leaves = Leaves(self.state)
        self.compiler = Compiler(self.state.roots, compile_keywords)
        self.steps = Steps(self._arguments, self.state, self.leaves, seed)

    @property
    def device(self) -> torch.device:
        devices = {tensor.device for tensor in self.state.tensors.values()}
        return max(devices, key=lambda device: device.type != "cpu", default=torch.device("cpu"))

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Afterwards tensors, gradients, modules and generators are as they were, and nothing that
        was compiled inside is left in Dynamo's cache."""
        self.leaves.outside = {name: leaf.grad for name, leaf in self.leaves.items()}
        try:
            with preserved_generators(), torch.inference_mode(False), torch.enable_grad():
                yield
        finally:
            self.state.restore()
            for name, leaf in self.leaves.items():
                leaf.grad = self.leaves.outside[name]
            torch.clear_autocast_cache()
            torch.compiler.reset()

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments for one call."""
        return self._arguments.fresh()
