"""`pytest --gradsan`."""

import argparse
import os

import pytest

from gradsan.core.conclusions import load_accepted
from gradsan.core.native import NativeError
from gradsan.core.render import can_save, mark_stale
from gradsan.suite.sanitizer import Sanitizer
from gradsan.suite.summary import Summary


def _paths(config: "pytest.Config", options: argparse.Namespace) -> tuple[str | None, str | None]:
    """The baseline's and the report's."""
    old, new = (
        path and os.path.join(config.invocation_params.dir, path)
        for path in (options.gradsan_baseline, options.gradsan_json)
    )
    return old, new


def _is_one_file(old: str | None, new: str | None) -> bool:
    return bool(old and new and os.path.realpath(old) == os.path.realpath(new))


def mark_older_report(
    config: "pytest.Config", options: argparse.Namespace, args: list[str]
) -> None:
    """As soon as the options are known, since a bad one or a bad conftest.py ends the run."""
    old, new = _paths(config, options)
    # A baseline is an input even if its flag was mistyped.
    words = [os.path.join(config.invocation_params.dir, arg.rpartition("=")[2]) for arg in args]
    is_input = _is_one_file(old, new) or sum(_is_one_file(word, new) for word in words) > 1
    only_shows = any(getattr(options, name, None) for name in ("collectonly", "help", "version"))
    if new and not is_input and not only_shows:
        mark_stale(new)


def register(config: "pytest.Config") -> None:
    every = config.getoption("gradsan_every")
    if every < 0:
        raise pytest.UsageError(f"--gradsan-every must be 0 or more, not {every}")
    old, new = _paths(config, config.option)
    if _is_one_file(old, new):
        raise pytest.UsageError(f"--gradsan-json would overwrite the baseline {old}")
    try:
        baseline = load_accepted(old) if old else None
        if new:
            can_save(new)
    except NativeError as error:
        raise pytest.UsageError(f"gradsan: {error}") from None
    sanitizer = Sanitizer(
        every or None,
        baseline,
        kernels=config.getoption("gradsan_kernels"),
        trust=config.getoption("gradsan_trust"),
    )
    config.pluginmanager.register(sanitizer, "gradsan-sanitizer")
    if not hasattr(config, "workerinput"):  # which marks a worker of pytest-xdist
        summary = Summary(baseline, new, strict=config.getoption("gradsan_strict"))
        config.pluginmanager.register(summary, "gradsan-summary")
