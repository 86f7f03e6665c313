"""Finds the user's line for a graph node, or for code that is running."""

import contextlib
import functools
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx

from gradsan.core.graph import Site
from gradsan.core.native import Entry
from gradsan.pytorch.internals.graphs import readable_name
from gradsan.pytorch.internals.hooks.frames import running_frames

Line = tuple[str, int]

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep
    for path in (torch.__file__, os.path.dirname(__file__), contextlib.__file__)
)

# Where the user's code built each class of module, for layers that no line of theirs calls.
_constructions: dict[type, set[tuple[str, int]]] = {}


def is_library_file(path: str) -> bool:
    """Whether a frame in this file is PyTorch's, ours, the standard library's or generated."""
    standard = path.startswith(_LIBRARIES[2]) and "-packages" not in path
    return standard or path.startswith((*_LIBRARIES[:2], "<frozen", "<eval_with_key"))


def is_users_file(path: str) -> bool:
    """Whether the file is the user's own, and not that of any installed package."""
    return not is_library_file(path) and "-packages" not in path


@functools.lru_cache(maxsize=4096)
def _innermost(stack_trace: str) -> tuple[str, int] | None:
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace)]
    own = [frame for frame in frames if not is_library_file(frame[0])]
    return (own or frames)[-1] if frames else None


def _layer_of(node: fx.Node) -> tuple[str, Any]:
    """The path and the class of the innermost module that the node belongs to."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return next(reversed(modules.values()), ("", None))


def traced_line(node: fx.Node) -> tuple[str, int] | None:
    """The innermost line that led to the node; outside PyTorch, if there is such a line."""
    frame = _innermost(node.meta.get("stack_trace") or "")
    # Dynamo records no frame of torch.nn, so a layer in a bare Sequential has only its class.
    code = getattr(getattr(_layer_of(node)[1], "forward", None), "__code__", None)
    return frame or (code and (code.co_filename, code.co_firstlineno))


def site_of(node: fx.Node) -> Site | None:
    """The user's line for the node, or for its forward node: where it ran, or was built."""
    frame = traced_line(node)
    path, module_type = _layer_of(node)
    if frame is None or is_library_file(frame[0]):
        built_at = _constructions.get(module_type, ()) if module_type else ()
        frame = next(iter(built_at)) if len(built_at) == 1 else frame
    if frame is None:
        return None
    return site_at(*frame, readable_name(path) or None)


def site_at(file: str, line: int, module: str | None = None) -> Site:
    return Site(file, line, linecache.getline(file, line).strip() or None, module)


def calling_line() -> tuple[str, int] | None:
    """The innermost line of the user's that is running now."""
    frame: Any = sys._getframe(1)
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def users_line(frames: Iterable[Any] = ()) -> Line | None:
    """The innermost of the user's own that is running, or else that of a library."""
    frames = frames or running_frames()
    theirs = (one for one in frames if not one.f_globals.get("__name__", "").startswith("gradsan."))
    lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in theirs]
    outside = [line for line in lines if not is_library_file(line[0])]
    return next((line for line in outside if is_users_file(line[0])), next(iter(outside), None))


def site_of_line(line: Line | None) -> Entry | None:
    return site_at(*line)._asdict() if line else None


@contextlib.contextmanager
def noting_constructions() -> Iterator[None]:
    """Remembers the lines at which modules are built inside this context."""
    original = torch.nn.Module.__init__

    def initialise(module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        if line := calling_line():
            _constructions.setdefault(type(module), set()).add(line)

    _constructions.clear()
    with mock.patch.object(torch.nn.Module, "__init__", initialise):
        yield


@contextlib.contextmanager
def dropping_hooks() -> Iterator[list[Site]]:
    """Hooks that tensors get inside this context do nothing. Gives a list with the first's site."""
    register, sites = torch.Tensor.register_hook, list[Site]()

    def ignore(tensor: torch.Tensor, hook: Any) -> Any:
        if not sites and (line := calling_line()):
            sites.append(site_at(*line))
        return register(tensor, lambda gradient: None)

    with mock.patch.object(torch.Tensor, "register_hook", ignore):
        yield sites
