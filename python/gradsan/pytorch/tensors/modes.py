"""Working on tensors without a trace, and under the modes of an earlier moment."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from gradsan.pytorch.internals.dispatch import without_modes


class _InThread:
    """Stands for a pattern in a warning filter, and matches whatever one thread warns of."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """catch_warnings would reach other threads, and make the job's warnings print a second time."""
    pattern, filters = _InThread(), cast(list[Any], warnings.filters)
    entry = ("ignore", pattern, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None
        if entry in filters:
            filters.remove(entry)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    """Work that the user's program must not notice, and whose modes must not affect it."""
    with without_modes(), torch.no_grad(), _silenced():
        yield


def ambient_modes() -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A way to bring back the grad mode and autocast that are in force now."""
    autocasts = [
        functools.partial(
            torch.autocast, device, torch.get_autocast_dtype(device), cache_enabled=False
        )
        for device in ("cpu", "cuda")
        if torch.is_autocast_enabled(device)
    ]
    grad_mode = torch.is_grad_enabled()

    @contextlib.contextmanager
    def restored() -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(grad_mode))
            for autocast in autocasts:
                stack.enter_context(autocast())
            yield

    return restored


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
