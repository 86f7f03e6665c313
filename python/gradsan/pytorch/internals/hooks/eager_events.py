"""Sets the hooks that give the events of eager code, which checks/events.py lists."""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from gradsan.base.imports import when_imported
from gradsan.base.shield import contained
from gradsan.pytorch.internals.hooks import (
    checkpoints,
    functions,
    operators,
    optimizers,
    origins,
    scaling,
    training,
)
from gradsan.pytorch.internals.hooks.frames import unseen


def tap(
    stack: contextlib.ExitStack, find: Callable[[], Any], missed: Callable[[Exception], None]
) -> None:
    """They stay until the stack is closed. `find` gives the dispatcher of the moment, or None."""

    def tell(event: str) -> Callable[..., Any]:
        def hear(*args: Any) -> Any:
            dispatcher = training.thread.handler if training.thread.is_ours else find()
            return dispatcher and dispatcher.hear(event, *args)

        return unseen(hear)

    applying, checkpointing = tell("applying"), tell("checkpointing")

    def made(node: Any, compiler: Any) -> Any:
        function = functions.class_of(node)
        if checkpoints.is_reentrant_checkpoint(function):
            return checkpointing(node)
        return applying(node, compiler) if origins.may_be_a_kernel(function) else None

    has_scaled: list[bool] = []

    def scaled(loss: Any, result: Any) -> None:
        if result is not loss and not has_scaled and find():
            has_scaled.append(True)
            stack.callback(scaling.on_clipping(tell("clipping")))
            for undo in scaling.on_unscaling(tell("unscaling")):
                stack.callback(undo)

    def tap_checkpoints(_: ModuleType) -> None:
        contained(lambda: stack.callback(checkpoints.on_saving(tell("saving"))), missed)

    stack.callback(operators.on_calls(tell("operating"), tell("hooking")))
    stack.callback(functions.on_applying(made))
    stack.callback(training.on_backward(tell("backward"), missed))
    stack.callback(optimizers.on_steps(tell("given"), tell("done"), tell("starting")))
    stack.callback(optimizers.on_compiled_steps(tell("compiled_step")))
    stack.callback(scaling.on_scaling(scaled))
    stack.callback(when_imported(checkpoints.MODULE, tap_checkpoints))
