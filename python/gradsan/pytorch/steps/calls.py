"""Learns which modules a forward pass calls, where no compiler could notice that."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook

from gradsan.pytorch.internals.interception import graphs_captured
from gradsan.pytorch.internals.taps import compiles


def modules_behind(function: Any) -> Iterator[Module]:
    """Those of a module, or of a method of one, perhaps with some arguments bound."""
    while hasattr(function, "func"):
        function = function.func
    owner = getattr(function, "__self__", function)
    return owner.modules() if isinstance(owner, Module) else iter(())


class ModuleCalls:
    """Dynamo would trace the hook, and guard on it. So it is off once anything is compiled."""

    def __init__(self, hear: Callable[[Module], None]) -> None:
        self._hear = hear
        self._undo: list[Callable[[], object]] = []
        self._has_compiled = False

    def start(self) -> None:
        if not (self._has_compiled or graphs_captured() or self._undo):
            handle = register_module_forward_pre_hook(lambda module, args: self._hear(module))
            self._undo = [handle.remove, compiles.before_compiled_code(self._give_way)]

    def _give_way(self) -> None:
        self._has_compiled = True
        self.stop()

    def stop(self) -> None:
        while self._undo:
            self._undo.pop()()
