"""`pytest --gradsan`."""

import os

import pytest

from gradsan.core.conclusions import load_accepted
from gradsan.core.native import NativeError
from gradsan.core.render import can_write
from gradsan.suite.sanitizer import Sanitizer
from gradsan.suite.summary import Summary


def register(config: "pytest.Config") -> None:
    every = config.getoption("gradsan_every")
    if every < 0:
        raise pytest.UsageError(f"--gradsan-every must be 0 or more, not {every}")
    old, new = (
        path and os.path.join(config.invocation_params.dir, path)
        for path in map(config.getoption, ("gradsan_baseline", "gradsan_json"))
    )
    if old and new and os.path.realpath(old) == os.path.realpath(new):
        raise pytest.UsageError(f"--gradsan-json would overwrite the baseline {old}")
    try:
        baseline = load_accepted(old) if old else None
        if new:
            can_write(new)
    except NativeError as error:
        raise pytest.UsageError(f"gradsan: {error}") from None
    sanitizer = Sanitizer(every or None, baseline, kernels=config.getoption("gradsan_kernels"))
    config.pluginmanager.register(sanitizer, "gradsan-sanitizer")
    if not hasattr(config, "workerinput"):  # which marks a worker of pytest-xdist
        summary = Summary(baseline, new, strict=config.getoption("gradsan_strict"))
        config.pluginmanager.register(summary, "gradsan-summary")
