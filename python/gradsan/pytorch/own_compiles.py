"""What a program compiles by itself, and with which keywords."""

import contextlib
import functools
import types
import weakref
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from gradsan.pytorch.state import is_users, reachable

_keywords: "weakref.WeakKeyDictionary[Any, dict[str, Any]]" = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def noting_compiles() -> Iterator[None]:
    """Remembers the keywords of each `torch.compile` inside this context."""
    original = torch.compile

    @functools.wraps(original)
    def compile_noting(*args: Any, **keywords: Any) -> Any:
        compiled = original(*args, **keywords)
        # A decorator passes on every keyword, with its default.
        defaults = original.__kwdefaults__ or {}
        given = {k: v for k, v in keywords.items() if k != "model" and v != defaults.get(k)}
        with contextlib.suppress(TypeError):  # it cannot be hashed
            _keywords[compiled] = given
        return compiled

    with mock.patch.object(torch, "compile", compile_noting):
        yield


def original_of(function: Any) -> Any:
    """What `function` is the compiled form of, or None."""
    if isinstance(function, torch._dynamo.OptimizedModule):
        return function._orig_mod
    disabled = getattr(function, "_torchdynamo_disable", False)
    return None if disabled else getattr(function, "_torchdynamo_orig_callable", None)


def compiled_form(item: Any) -> Any:
    """What `torch.compile` returned for this function or module, or None."""
    forms = [item]
    if isinstance(item, torch.nn.Module):
        forms += [item._compiled_call_impl, getattr(item.forward, "__func__", item.forward)]
    return next((form for form in forms if original_of(form) is not None), None)


def compiled_parts(function: Any, roots: list[tuple[str, Any]]) -> list[Any]:
    """The program itself, its modules and the user's functions, where these are compiled.

    A library's compiled helper, such as flex_attention, is meant to be compiled with its caller.
    """
    candidates = (
        item
        for _, item in reachable(roots)
        if item is function
        or isinstance(item, torch.nn.Module)
        or (isinstance(item, types.FunctionType) and is_users(original_of(item)))
    )
    return [form for form in map(compiled_form, candidates) if form is not None]


def keywords_of(compiled: Any) -> dict[str, Any]:
    """Empty if it was compiled outside `noting_compiles`."""
    with contextlib.suppress(TypeError):
        return _keywords.get(compiled, {})
    return {}
