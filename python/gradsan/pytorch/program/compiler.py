"""Compiles a program as its user would, or a variant of that. It may also compile by itself."""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch

from gradsan.pytorch.backend.backend import PARTIAL, callable_named, register
from gradsan.pytorch.internals.dynamo import compiled_form, forced_eager, original_of
from gradsan.pytorch.internals.settings import has_setting, options_of_mode, settings_in_force
from gradsan.pytorch.program.state import is_users, reachable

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


def _compiled_parts(function: Any, roots: list[tuple[str, Any]]) -> list[Any]:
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


def _keywords_of(compiled: Any) -> dict[str, Any]:
    """Empty if it was compiled outside `noting_compiles`."""
    with contextlib.suppress(TypeError):
        return _keywords.get(compiled, {})
    return {}


def _with_backend(backend: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with torch.compiler.set_stance(force_backend=backend):
        return function(*args, **kwargs)


@dataclass(frozen=True)
class Variant:
    """A change to how the program is compiled."""

    backend: str | Callable[..., Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # Inductor's
    functorch: Mapping[str, Any] = field(default_factory=dict)  # AOTAutograd's
    dynamo: Mapping[str, Any] = field(default_factory=dict)  # Dynamo's
    # Whether the backend stands in at a program's own calls of torch.compile, if it has any.
    in_place: bool = False

    def settings(self) -> contextlib.AbstractContextManager[None]:
        """Must be in force whenever the compiled program may compile."""
        # As global settings, the options also reach what a program compiles by itself.
        options = {k: v for k, v in self.options.items() if has_setting("options", k)}
        return settings_in_force(options=options, functorch=self.functorch, dynamo=self.dynamo)


class Compiler:
    """`given` holds the user's keywords for `torch.compile`."""

    def __init__(self, roots: list[tuple[str, Any]], given: Mapping[str, Any] | None) -> None:
        self._function, self.given = roots[0][1], dict(given or {})
        self._parts = _compiled_parts(self._function, roots)
        self._uses_its_parts: bool | None = None  # until it has run

    def eager(self, *args: Any, **kwargs: Any) -> Any:
        with forced_eager() as bypassed:
            result = self._function(*args, **kwargs)
        self._uses_its_parts = bool(self._uses_its_parts or bypassed)
        return result

    def compile(self, variant: Variant | None = None) -> Callable[..., Any]:
        """The program as the user compiles it, or a variant of that. It compiles when called."""
        torch.compiler.reset()
        return self.wrap(variant or Variant())

    def compiles_itself(self, variant: Variant) -> bool:
        """Whether the program's own calls of `torch.compile` are all that this variant needs."""
        has_own = bool(self._parts) and self._uses_its_parts is not False
        return has_own and not (variant.backend or self.given)

    def calls_compiled_code(self, variant: Variant) -> bool:
        """Whether this variant leaves the code around the program's compiled parts uncompiled."""
        return self.compiles_itself(variant) and compiled_form(self._function) is None

    def wrap(self, variant: Variant) -> Callable[..., Any]:
        """Like `compile`, but Dynamo keeps the graphs that it has."""
        if self.compiles_itself(variant):
            return self._function
        register()
        if variant.backend in PARTIAL:
            variant = replace(variant, backend=callable_named(str(variant.backend)))
        if variant.in_place and self.compiles_itself(Variant()):
            return functools.partial(_with_backend, variant.backend, self._function)
        keywords = self.keywords(variant)
        return torch.compile(original_of(self._function) or self._function, **keywords)

    def keywords(self, variant: Variant) -> dict[str, Any]:
        """The keywords of `torch.compile` for a variant."""
        own = _keywords_of(self._parts[0]) if self._parts else {}
        keywords = dict(self.given or own)
        options = {**(keywords.pop("options", None) or {}), **variant.options}
        keywords |= {"backend": variant.backend} if variant.backend else {}
        if keywords.get("backend") in ("eager", "aot_eager", "aot_eager_decomp_partition"):
            keywords.pop("mode", None)
            return keywords
        if options and keywords.get("mode"):
            options = options_of_mode(keywords.pop("mode")) | options
        return keywords | ({"options": options} if options else {})

    def uses_cuda_graphs(self, variant: Variant) -> bool:
        keywords = self.keywords(variant)
        by_mode = options_of_mode(keywords.get("mode"))
        return bool((by_mode | keywords.get("options", {})).get("triton.cudagraphs"))
