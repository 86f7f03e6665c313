"""Tells the innermost watch or check of what eager code does. It imports nothing of PyTorch before
the program does, and asks for no hearer before there is something to hear."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from gradsan.base.imports import when_imported
from gradsan.base.shield import contained

_open: list[Callable[[], Any]] = []  # each gives a `session.sentry.Sentry`, or None
_is_tapped = False

os.register_at_fork(after_in_child=_open.clear)


@contextlib.contextmanager
def hearing(hearer: Callable[[], Any], missed: Callable[[Exception], None]) -> Iterator[None]:
    global _is_tapped
    with contextlib.ExitStack() as stack:

        def tap(_: ModuleType) -> None:
            contained(lambda: _tap(stack, missed), missed)

        if not _is_tapped:
            _is_tapped = True
            stack.callback(globals().update, _is_tapped=False)
            stack.callback(when_imported("torch", tap))
        _open.append(hearer)
        try:
            yield
        finally:
            if hearer in _open:
                _open.remove(hearer)


def _tap(stack: contextlib.ExitStack, missed: Callable[[Exception], None]) -> None:
    from gradsan.pytorch.internals.taps import (
        checkpoints,
        functions,
        optimizers,
        origins,
        scaling,
        training,
    )
    from gradsan.pytorch.internals.taps.frames import unseen

    def tell(event: str) -> Callable[..., Any]:
        def hear(*args: Any) -> Any:
            workers = sys.modules.get("torch.utils.data._utils.worker")
            if training.thread.is_ours:
                hearer = training.thread.hearer
            else:
                hearer = (
                    _open[-1]() if _open and not getattr(workers, "_worker_info", None) else None
                )
            return hearer and hearer.hear(event, *args)

        return unseen(hear)

    applying, checkpointing = tell("applying"), tell("checkpointing")

    def made(node: Any, compiler: Any) -> Any:
        function = functions.class_of(node)
        if checkpoints.is_reentrant_checkpoint(function):
            return checkpointing(node)
        return applying(node, compiler) if origins.may_be_a_kernel(function) else None

    has_scaled: list[bool] = []

    def scaled(loss: Any, result: Any) -> None:
        if result is not loss and not has_scaled and _open:
            has_scaled.append(True)
            for undo in (
                scaling.on_clipping(tell("clipping")),
                *scaling.on_unscaling(tell("unscaling")),
            ):
                stack.callback(undo)

    def tap_checkpoints(_: ModuleType) -> None:
        contained(lambda: stack.callback(checkpoints.on_saving(tell("saving"))), missed)

    stack.callback(functions.on_applying(made))
    stack.callback(training.on_backward(tell("backward"), missed))
    stack.callback(optimizers.on_steps(tell("given"), tell("done"), tell("starting")))
    stack.callback(scaling.on_scaling(scaled))
    stack.callback(when_imported(checkpoints.MODULE, tap_checkpoints))
