"""Keeps what gradsan compiles out of the graph caches that the user's own runs read.

Compiled C++ objects and Triton kernels are keyed by their source, so those are shared.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any
from unittest import mock

from torch._dynamo.utils import counters

from gradsan.core.native import VERSION
from gradsan.pytorch.internals.settings import settings_in_force


@contextlib.contextmanager
def _local_caches(*, code: bool, traces: bool) -> Iterator[None]:
    """Remote caches are off, and so are those of Inductor's `code` and of `traces`, unless kept."""
    inductor = {} if code else {"fx_graph_cache": False}
    autograd = {} if traces else {"enable_autograd_cache": False}
    with contextlib.ExitStack() as stack:
        stack.enter_context(settings_in_force(options=inductor, functorch=autograd))
        # Not by their settings, which are part of the keys of the user's local entries.
        for cache in _graph_caches():
            stack.enter_context(mock.patch.object(cache, "get_remote_cache", lambda: None))
        yield


def caches_off() -> contextlib.AbstractContextManager[None]:
    """Every graph is traced and lowered anew, and none is stored."""
    return _local_caches(code=False, traces=False)


@contextlib.contextmanager
def caches_of_our_own() -> Iterator[None]:
    """Every graph is traced anew, but Inductor keeps its code, beside that of ordinary runs.

    Their entries lack what `hooks` learns while code is generated, so they cannot serve.
    """
    cache = _graph_caches()[0]

    def folder(key: str) -> str:
        return os.path.join(f"{cache._get_tmp_dir()}-gradsan-{VERSION}", key)

    with (
        _local_caches(code=True, traces=False),
        mock.patch.object(cache, "_get_tmp_dir_for_key", staticmethod(folder)),
    ):
        yield


def _graph_caches() -> tuple[Any, ...]:
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    return FxGraphCache, AOTAutogradCache


def caches_are_empty() -> bool:
    folders = (cache._get_tmp_dir() for cache in _graph_caches())
    return not any(os.path.isdir(folder) and os.listdir(folder) for folder in folders)


@contextlib.contextmanager
def caches_read_only() -> Iterator[None]:
    """The caches answer as in the user's run, but new entries go to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="gradsan-") as overlay, overlaid(overlay, True):
        yield


@contextlib.contextmanager
def overlaid(overlay: str, answering: bool) -> Iterator[None]:
    """New entries go to that folder. The user's own are read only if they are `answering`."""
    with contextlib.ExitStack() as stack:
        for cache in _graph_caches():
            shared = cache._get_tmp_dir_for_key if answering else lambda key: ""
            folder = _overlaid(shared, os.path.join(overlay, cache.__name__))
            stack.enter_context(mock.patch.object(cache, "_get_tmp_dir_for_key", folder))
        stack.enter_context(_local_caches(code=True, traces=True))
        yield


def cache_hits() -> int:
    """How many graphs this process has taken from a graph cache."""
    traces, code = counters["aot_autograd"], counters["inductor"]
    return int(traces["autograd_cache_hit"] + code["fxgraph_cache_hit"])


def _overlaid(shared_folder: Any, overlay: str) -> Any:
    def folder(key: str) -> str:
        shared, private = shared_folder(key), os.path.join(overlay, key)
        if os.path.isdir(shared) and not os.path.isdir(private):
            # Another rank may be doing the same.
            shutil.copytree(shared, private, dirs_exist_ok=True)
        return private

    return staticmethod(folder)
