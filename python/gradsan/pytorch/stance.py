"""The modes under which a program runs: forced eager, and those of an earlier moment."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo import eval_frame

_HIGHER_ORDER_OPERATORS = os.path.join(os.path.dirname(torch.__file__), "_higher_order_ops")


def _called_by_higher_order_operator() -> bool:
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename == eval_frame.__file__:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_HIGHER_ORDER_OPERATORS)


@contextlib.contextmanager
def forced_eager() -> Iterator[list[Any]]:
    """Like the stance `force_eager`, but `torch.cond` and its kin still work: even in eager mode
    they need Dynamo, to capture their branches. Gives a list of the compilers that it bypasses."""
    bypassed: list[Any] = []
    original = eval_frame._callback_from_stance

    def callback_from_stance(callback: Any) -> Any:
        if _called_by_higher_order_operator():
            return callback
        bypassed.extend([callback] if callback else [])
        return original(callback)

    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(eval_frame, "_callback_from_stance", callback_from_stance),
    ):
        yield bypassed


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
