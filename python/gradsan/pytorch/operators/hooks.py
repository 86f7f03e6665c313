"""Lists the tensors' hooks that change a gradient. No check can know whether that is meant."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from gradsan.base.shield import contained
from gradsan.pytorch.graph.sites import is_library_file
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks.frames import Undo, passed_over, unseen
from gradsan.pytorch.internals.tensors import hooks_on, version_of
from gradsan.pytorch.kernels.kernel import code_of
from gradsan.pytorch.tensors.modes import unnoticed

Hooks = dict[int, Any]  # of one tensor


class HookWatch:
    """`found` hears where each such hook is defined."""

    def __init__(self, found: Callable[[str], None]) -> None:
        self._found = found
        self._tables = weakref.WeakValueDictionary[int, Hooks]()

    @without_function_modes
    def add(self, tensor: Tensor) -> None:
        """Its node keeps its hooks, also once it has died."""
        if isinstance(tensor, Tensor) and (table := hooks_on(tensor)) is not None:
            self._tables[id(table)] = table

    def during_pass(self, leaves: Iterable[Tensor]) -> Undo:
        for leaf in leaves:
            self.add(leaf)
        swapped = []
        for table in list(self._tables.values()):
            for key, hook in list(table.items()):
                if (code := code_of(hook)) and not is_library_file(code.co_filename):
                    place = f"{code.co_filename}:{code.co_firstlineno}"
                    table[key] = functools.partial(self._run, hook, place)
                    swapped.append((table, key, hook))

        def undo() -> None:
            for table, key, hook in swapped:
                table.update({key: hook} if key in table else {})

        return undo

    @passed_over
    def _run(self, hook: Any, place: str, gradient: Any) -> Any:
        version = _version(gradient)
        result = hook(gradient)
        self._compare(place, gradient, version, result)
        return result

    @unseen
    def _compare(self, place: str, gradient: Any, version: int, result: Any) -> None:
        def has_changed() -> bool:
            if _version(gradient) != version or result is None or result is gradient:
                return _version(gradient) != version
            with unnoticed():
                is_plain = type(gradient) is Tensor and gradient.layout == torch.strided
                return not (is_plain and torch.equal(result, gradient))

        if contained(has_changed, lambda error: None) is not False:
            self._found(place)


@unseen
def _version(gradient: Any) -> int:
    with unnoticed():
        return version_of(gradient) if isinstance(gradient, Tensor) else 0
