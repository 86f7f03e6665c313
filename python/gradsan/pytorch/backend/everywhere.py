"""Changes every compile of this process. It imports nothing of PyTorch before the first.

A change is a dict of the fields of a Variant.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from gradsan.core.native import Entry
from gradsan.pytorch.internals.hooks import compiles

_cures: list[Entry] = []
_probes: list[Entry] = []
_thread = threading.local()


def apply(change: Entry, *, is_probe: bool = False) -> None:
    """Later changes outrank earlier ones. What gradsan is trying out outranks them all."""
    if change not in _cures + _probes:
        _tap()
        (_probes if is_probe else _cures).append(change)
        compiles.forget_graphs()


@functools.cache
def _tap() -> None:
    compiles.around_frames(_in_force)
    compiles.instead_of_inductor(_compile)


def _settings(field: str) -> dict[str, Any]:
    """Those of all changes, less what this PyTorch lacks."""
    from gradsan.pytorch.internals.settings import has_setting

    settings: dict[str, Any] = {}
    for change in _cures + _probes:
        known = {name: value for name, value in change[field].items() if has_setting(field, name)}
        settings |= known
        if change[field] and not (known or change["backend"]) and change in _cures:
            message = f"gradsan: this PyTorch has no such setting as the cure {change['name']}"
            warnings.warn(message, stacklevel=1)
    return settings


def _in_force() -> contextlib.AbstractContextManager[None]:
    from gradsan.pytorch.internals.settings import SETTINGS, settings_in_force

    return settings_in_force(**{field: _settings(field) for field in SETTINGS})


def _compile(
    inductor: compiles.Backend, module: Any, examples: Sequence[Any], options: dict[str, Any]
) -> Any:
    if getattr(_thread, "is_treating", False):
        return inductor(module, examples, options=options)
    from gradsan.pytorch.backend import backend
    from gradsan.pytorch.backend.uncompiled import compile_around, parse_selectors

    changes = _cures + _probes
    name = next(filter(None, (change["backend"] for change in reversed(changes))), None)
    # The user's own options must not undo a cure, and a backward graph compiles later.
    options = options | _settings("options")
    if name == backend.NAME:
        options[backend.PINS] = changes[-1]["options"].get(backend.PINS)

    def treated(module: Any, examples: Sequence[Any], **_: Any) -> Any:
        _thread.is_treating = True
        try:
            if name in (None, backend.NAME):
                return (backend.Backend() if name else inductor)(module, examples, options=options)
            return backend.callable_named(name)(module, examples)
        finally:
            _thread.is_treating = False

    lines = [one for change in changes for one in change["options"].get(backend.UNCOMPILED, ())]
    split = lines and compile_around(module, parse_selectors(lines), treated)
    return split or treated(module, examples)
