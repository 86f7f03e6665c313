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

from gradsan.core.native import VERSION
from gradsan.pytorch.internals.settings import settings_in_force


def _local_caches(*, code: bool, traces: bool) -> contextlib.AbstractContextManager[None]:
    """Remote caches are off, and so are those of Inductor's `code` and of `traces`, unless kept."""
    inductor = ["fx_graph_remote_cache", *["fx_graph_cache"] * (not code)]
    autograd = ["enable_remote_autograd_cache", *["enable_autograd_cache"] * (not traces)]
    return settings_in_force(
        options=dict.fromkeys(inductor, False), functorch=dict.fromkeys(autograd, False)
    )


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
    with contextlib.ExitStack() as stack:
        overlay = stack.enter_context(tempfile.TemporaryDirectory(prefix="gradsan-"))
        for cache in _graph_caches():
            folder = _overlaid(cache._get_tmp_dir_for_key, os.path.join(overlay, cache.__name__))
            stack.enter_context(mock.patch.object(cache, "_get_tmp_dir_for_key", folder))
        stack.enter_context(_local_caches(code=True, traces=True))
        yield


def _overlaid(shared_folder: Any, overlay: str) -> Any:
    def folder(key: str) -> str:
        shared, private = shared_folder(key), os.path.join(overlay, key)
        if os.path.isdir(shared) and not os.path.isdir(private):
            shutil.copytree(shared, private)
        return private

    return staticmethod(folder)
