"""Gets between the program and each of its compiles, whoever asked for it.

Nothing of PyTorch is imported before the program does so.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from gradsan.base.errors import naming_what_is_missing
from gradsan.base.imports import when_imported

Backend = Callable[..., Any]  # takes a graph, its examples and `options`


def _wrap(module: str, path: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original function, and then its arguments."""

    @naming_what_is_missing()
    def replace(owner: Any) -> None:
        *parents, name = path.split(".")
        owner = functools.reduce(getattr, parents, owner)
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))

    when_imported(module, replace)


def around_frames(context: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
    """Dynamo traces and compiles each frame inside that context."""

    def compile_frame(original: Any, *args: Any, **kwargs: Any) -> Any:
        with context():
            return original(*args, **kwargs)

    _wrap("torch._dynamo.convert_frame", "_compile", compile_frame)


def on_graphs(hear: Callable[[Any, Sequence[Any]], None]) -> None:
    """Hears of each graph that Dynamo hands to a backend, with its real arguments."""

    def call_backend(original: Any, output: Any, module: Any, examples: Sequence[Any]) -> Any:
        compiled = original(output, module, examples)
        hear(module, examples)
        return compiled

    _wrap("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", call_backend)


def around_graphs(choose: Callable[[Any], Callable[[Any], Any] | None]) -> None:
    """`choose` gets each of those graphs, and may give a decorator for its compiled code."""

    def call_backend(original: Any, output: Any, module: Any, examples: Sequence[Any]) -> Any:
        decorate = choose(module)
        compiled = original(output, module, examples)
        return decorate(compiled) if decorate else compiled

    _wrap("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", call_backend)


def instead_of_inductor(
    treat: Callable[[Backend, Any, Sequence[Any], dict[str, Any]], Any],
) -> None:
    """`treat` gets Inductor as a backend, each graph of Dynamo's that was meant for it, its
    examples and its options. Whatever compiles with Inductor inside `treat` comes to it again."""

    def compile_fx(original: Any, module: Any, examples: Any, *args: Any, **kwargs: Any) -> Any:
        translator = vars(sys.modules["torch._dynamo.symbolic_convert"].tls).get("current_tx")
        if translator is None or len(args) > 1:
            return original(module, examples, *args, **kwargs)

        def inductor(module: Any, examples: Any, options: dict[str, Any]) -> Any:
            return original(module, examples, *args, **kwargs | {"config_patches": options})

        return treat(inductor, module, examples, dict(kwargs.get("config_patches") or {}))

    _wrap("torch._inductor.compile_fx", "compile_fx", compile_fx)


def on_entries(hear: Callable[[], None]) -> None:
    """Hears of each call of what `torch.compile` returned, before any of it runs."""

    def callback_from_stance(original: Any, callback: Any) -> Any:
        if callback:
            hear()
        return original(callback)

    _wrap("torch._dynamo.eval_frame", "_callback_from_stance", callback_from_stance)


def when_dynamo_is_imported(act: Callable[[ModuleType], None]) -> None:
    when_imported("torch._dynamo", act)


def forget_graphs() -> None:
    """What has been compiled so far compiles again."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
