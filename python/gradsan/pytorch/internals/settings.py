"""The compiler's global settings, by the field of a Variant that holds them."""

import contextlib
import importlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch._inductor

SETTINGS = {
    "options": "torch._inductor.config",
    "functorch": "torch._functorch.config",
    "dynamo": "torch._dynamo.config",
}
# Settings whose names hold these words have no effect on what is generated.
_HOUSEKEEPING = ("cache", "compile_threads", "trace.", "worker")


def setting_names(field: str) -> Collection[str]:
    return importlib.import_module(SETTINGS[field])._config


def has_setting(field: str, name: str) -> bool:
    return name in setting_names(field)


def setting(field: str, name: str) -> Any:
    return getattr(importlib.import_module(SETTINGS[field]), name)


@contextlib.contextmanager
def settings_in_force(**settings: Mapping[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for field, values in settings.items():
            stack.enter_context(importlib.import_module(SETTINGS[field]).patch(dict(values)))
        yield


def changed_settings(field: str) -> dict[str, Any]:
    """The plain settings that are not at their defaults."""
    config, changed = importlib.import_module(SETTINGS[field]), {}
    for key, entry in sorted(config._config.items()):
        if entry.alias is None and not config._is_default(key):
            value = getattr(config, key)
            matters = not any(word in key for word in _HOUSEKEEPING)
            if matters and isinstance(value, int | float | str) and value != entry.default:
                changed[key] = value
    return changed


def options_of_mode(mode: str | None) -> dict[str, Any]:
    return torch._inductor.list_mode_options(mode or "default")
