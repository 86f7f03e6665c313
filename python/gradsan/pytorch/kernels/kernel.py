"""Whose backward a Function has, and how a report speaks of it."""

import contextlib
import inspect
import weakref
from typing import Any

import torch

from gradsan.base.errors import CommunicatesError
from gradsan.core.judge import KernelStatus, Label, kernel_cause
from gradsan.core.native import Entry
from gradsan.pytorch.checks.blame import site_entry
from gradsan.pytorch.graph.sites import is_library_file, site_at
from gradsan.pytorch.internals.hooks.collectives import COLLECTIVE_NAME
from gradsan.pytorch.internals.hooks.origins import Origin, origin_of

NOT_ASKED = "add --kernels to check it"


def status_of_obstacle(error: Exception) -> KernelStatus:
    return KernelStatus.EXCUSED if isinstance(error, CommunicatesError) else KernelStatus.LEFT_OUT


def code_of(function: Any) -> Any:
    function = inspect.unwrap(getattr(function, "func", function))
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


class Kernel:
    def __init__(self, origin: Origin) -> None:
        self.origin, self.name = origin, origin.name
        code = origin.backward and code_of(origin.backward)
        self.site = code and site_at(code.co_filename, _line_of_def(code))

    @property
    def is_pytorchs(self) -> bool:
        return bool(self.site and is_library_file(self.site.file)) or (
            self.origin.operator is not None and self.origin.backward is None
        )

    @property
    def names_a_collective(self) -> bool:
        """Other than one of PyTorch's. No listener hears a call through ctypes, for one."""
        forward = self.origin.body or getattr(self.origin.function, "forward", None)
        codes = [code_of(one) for one in (forward, self.origin.backward) if one]
        words = [self.name, *(name for code in codes if code for name in code.co_names)]
        return any(map(COLLECTIVE_NAME.search, set(words) - set(vars(torch.distributed))))

    def input_name(self, place: int) -> str:
        formals = self.origin.formals
        return formals[place] if place < len(formals) else f"input {place}"

    def label(self, name: str, kind: str = "gradient") -> Label:
        return Label(f"{name} of {self.name}", kind, internal=True)

    def cause(self, mechanism: str, **words: str) -> Entry:
        """As src/judge/kernel_faults.h has the words."""
        return kernel_cause(mechanism, site_entry(self.site), words | {"kernel": self.name})


def _line_of_def(code: Any) -> int:
    """Past its decorators."""
    with contextlib.suppress(OSError, StopIteration):
        lines, first = inspect.getsourcelines(code)
        return first + next(k for k, line in enumerate(lines) if line.lstrip().startswith("def "))
    return int(code.co_firstlineno)


_known: "weakref.WeakKeyDictionary[type, Kernel | None]" = weakref.WeakKeyDictionary()


def kernel_of(function: type) -> Kernel | None:
    """None for one of PyTorch's own."""
    if function not in _known:
        kernel = Kernel(origin_of(function))
        _known[function] = None if kernel.is_pytorchs else kernel
    return _known[function]
