"""Finds out whether a program that counts its calls changes its model at some later one."""

import contextlib
import time
from typing import Any

import torch

from gradsan.pytorch.internals.modules import hooks_of
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.state import parts, reachable

_MOST_STEPS = 16
_MOST_SECONDS = 30
_PLAIN = (bool, int, float, str, type(None))


def _outline(program: Program) -> dict[Any, Any]:
    """Its Python numbers and flags, and each module's hooks, layers and methods."""
    outline: dict[Any, Any] = {}
    for name, item in reachable(program.state.roots):
        if isinstance(item, torch.Tensor):
            outline[name, "trains"] = item.is_leaf and item.requires_grad
        elif isinstance(item, torch.nn.Module):
            methods = {key for key, value in vars(item).items() if callable(value)}
            outline[id(item), "made of"] = (len(hooks_of(item)), item.training, methods)
            outline[id(item), "layers"] = [*map(id, item.children())]
        outline |= {
            (id(item), key): repr(value)
            for key, value in parts(name, item)
            if type(value) in _PLAIN
        }
    return outline


def _changes(before: dict[Any, Any], now: dict[Any, Any]) -> set[Any]:
    return {key for key in before.keys() & now.keys() if before[key] != now[key]}


def steps_to_cover(program: Program, taken: int) -> int:
    """For a program that has just `taken` so many steps: enough to go on for two from the last such
    change in sight."""
    after = _outline(program)
    program.state.restore()
    before = _outline(program)
    restless = _changes(before, after)
    count, deadline = taken, time.monotonic() + _MOST_SECONDS
    # An error then is no concern of the steps that are checked.
    with contextlib.suppress(Exception):
        for step, _ in enumerate(
            program.steps(program.compiler.eager, _MOST_STEPS * bool(restless))
        ):
            now = _outline(program)
            if step >= taken and _changes(before, now) - restless:
                count = step + 2
            restless, before = restless | _changes(before, now), now
            if time.monotonic() > deadline:
                break
    return count
