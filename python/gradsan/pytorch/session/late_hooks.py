"""Notices a module's hook that compiled code does not run.

Dynamo does not guard on a module's having no hooks. So one that is added after the compile, or that
only one of the layers sharing a graph has, is left out with no word.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from gradsan.core.judge import misuse_cause
from gradsan.core.native import Entry
from gradsan.pytorch.checks.blame import site_entry
from gradsan.pytorch.graph.sites import site_at
from gradsan.pytorch.internals.dynamo import modules_called_in
from gradsan.pytorch.internals.modules import PARAMETERS, hooks_of, table_of
from gradsan.pytorch.replay.calls import Layer


class LateHooks:
    """For one graph. Make it while Dynamo is compiling that."""

    def __init__(self, program: fx.GraphModule) -> None:
        self._traced = [
            (weakref.ref(module), path, len(hooks_of(module)))
            for module, path in modules_called_in(program)
        ]
        self._first: Layer | None = None
        self._slots: dict[int, tuple[str, int]] = {}  # of parameters whose module was traced
        self._looked: dict[Layer, int] = {}  # at each one, when so many hooks had been made

    def _is_traced(self, args: Sequence[Any]) -> bool:
        """Whether the call has the parameters of the modules that Dynamo saw, if they have any."""
        modules = (module for one in self._traced if (module := one[0]()) is not None)
        own = {
            id(one)
            for module in modules
            for one in table_of(module, PARAMETERS).values()
            if one is not None
        }
        return not own or not own.isdisjoint(map(id, args))

    def find(
        self, layer: Layer, args: Sequence[Any], owner_of: Callable[[Tensor], Module | None]
    ) -> Entry | None:
        """The cause, if the call is about to skip a hook. It is quick while no hook is added."""
        if self._first is None and layer not in self._looked and self._is_traced(args):
            self._first = layer
            known = {id(module()): (path, count) for module, path, count in self._traced}
            owners = (owner_of(arg) if isinstance(arg, Tensor) else None for arg in args)
            self._slots = {
                k: known[id(one)]
                for k, one in enumerate(owners)
                if one is not None and id(one) in known
            }
        if self._looked.get(layer) == RemovableHandle.next_id:
            return None
        self._looked[layer] = RemovableHandle.next_id
        if layer is self._first:
            modules = [(module(), path, count) for module, path, count in self._traced]
        else:
            modules = [(owner_of(args[slot]), *known) for slot, known in self._slots.items()]
        for module, path, count in modules:
            if module is not None and len(hooks := hooks_of(module)) > count:
                return _cause(hooks[-1], path)
        return None


def _cause(hook: Any, path: str) -> Entry:
    while isinstance(hook, functools.partial):
        hook = hook.func
    function = hook if inspect.isroutine(hook) else type(hook).__call__
    code = getattr(function, "__code__", None)
    site = code and site_at(code.co_filename, code.co_firstlineno)
    return misuse_cause("ignored-hook", site_entry(site) | {"module": path or None})
