"""Finds out whether a program that counts its calls changes its model at some later one."""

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


def steps_to_cover(program: Program, usual: int) -> int:
    """The `usual` number, or enough to take two steps after the last such change in sight."""
    count, restless, before = usual, set(), None
    deadline = time.monotonic() + _MOST_SECONDS
    try:
        for step, _ in enumerate(program.steps(program.compiler.eager, _MOST_STEPS)):
            now = _outline(program)
            changed = {
                k for k in (before or {}).keys() & now.keys() if before and before[k] != now[k]
            }
            if changed - restless:
                count = max(count, step + 2)
            restless, before = restless | changed, now
            if (step and not restless) or time.monotonic() > deadline:
                break
    except Exception:
        return usual  # The reference meets the same error, and knows what to do about it.
    return count
