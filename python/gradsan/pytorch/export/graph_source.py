"""Writes steps as the Python that a person would have written."""

import enum
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gradsan.core.graph import Site
from gradsan.pytorch.export.graph_steps import Body, Ref, Step, UnwritableError, names_in
from gradsan.pytorch.internals.settings import SETTINGS
from gradsan.pytorch.program.compiler import Variant

INDENT = "    "
_WIDTH = 88
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "matmul": "@", "and_": "&", "or_": "|", "xor": "^"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
_IMPORTS = {
    "math": "import math",
    "operator": "import operator",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "torch.utils.checkpoint": "import torch.utils.checkpoint",
}


def plain_text(text: object) -> str:
    """The user's text on one line, with nothing in it that could end a comment or hide in one."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def imports_for(source: str) -> list[str]:
    used = {"torch", *(name for name in _IMPORTS if re.search(rf"(?<![\w.]){name}\.\w", source))}
    return [line for name, line in _IMPORTS.items() if name in used]


@dataclass(frozen=True)
class _Text:
    code: str
    atomic: bool = True  # whether it can be an operand as it is

    @property
    def operand(self) -> str:
        return self.code if self.atomic else f"({self.code})"


def literal(value: Any, inlined: Mapping[str, _Text] | None = None) -> str:
    """Source for an argument."""
    inlined = inlined or {}
    if isinstance(value, Ref):
        return inlined[value.name].code if value.name in inlined else value.name
    if isinstance(value, tuple | list):
        items = ", ".join(literal(item, inlined) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        pairs = (f"{literal(key)}: {literal(item, inlined)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, slice):
        return f"slice{literal((value.start, value.stop, value.step), inlined)}"
    return _constant(value)


def _constant(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value.type}")'
    if isinstance(value, str):
        return f'"{value}"' if re.fullmatch(r"[ !#-\[\]-~]*", value) else ascii(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    if value is None or (
        isinstance(value, int | float | complex) and not isinstance(value, enum.Enum)
    ):
        return repr(value)
    if value is Ellipsis:
        return "..."
    raise UnwritableError(f"it has an argument of type {type(value).__name__}")


def _operand(value: Any, inlined: Mapping[str, _Text]) -> str:
    if isinstance(value, Ref) and value.name in inlined:
        return inlined[value.name].operand
    text = literal(value, inlined)
    return f"({text})" if text.startswith("-") else text


def _index(value: Any, inlined: Mapping[str, _Text]) -> str:
    if isinstance(value, tuple) and value:
        parts = (literal(v, inlined) if isinstance(v, tuple) else _index(v, inlined) for v in value)
        return ", ".join(parts) + "," * (len(value) == 1)
    if isinstance(value, slice):
        bounds = (value.start, value.stop, *([] if value.step is None else [value.step]))
        return ":".join("" if bound is None else literal(bound, inlined) for bound in bounds)
    return literal(value, inlined)


def _expression(step: Step, inlined: Mapping[str, _Text]) -> _Text:
    args, target = step.args, step.target
    sign = target.removeprefix("operator.") if target.startswith("operator.") else None
    if sign in _SIGNS:
        left, right = (_operand(arg, inlined) for arg in args)
        return _Text(f"{left} {_SIGNS[sign]} {right}", atomic=False)
    if sign == "neg":
        return _Text(f"-{_operand(args[0], inlined)}", atomic=False)
    if target == "torch.ops.aten.numpy_T":
        return _Text(f"{_operand(args[0], inlined)}.T")
    if sign == "getitem":
        return _Text(f"{_operand(args[0], inlined)}[{_index(args[1], inlined)}]")
    if target.startswith("."):
        target, args = _operand(args[0], inlined) + target, args[1:]
    words = [literal(arg, inlined) for arg in args]
    words += [f"{key}={literal(value, inlined)}" for key, value in step.kwargs.items()]
    return _Text(f"{target}({', '.join(words)})")


def _statements(body: Body, compact: bool) -> list[tuple[Step, _Text]]:
    """Folds a value into its only reader where that keeps the order of the operations."""
    uses = Counter([*names_in(body.result), *(name for s in body.steps for name in s.reads)])
    done: list[tuple[Step, _Text]] = []
    for step in body.steps:
        inlined: dict[str, _Text] = {}
        for name in reversed([] if step.target == "operator.setitem" else step.reads):
            if not done or done[-1][0].name != name:
                continue
            last, text = done[-1]
            length = len(step.name) + len(_expression(step, inlined | {name: text}).code)
            together = last.modes == step.modes and (compact or last.site == step.site)
            if uses[name] == 1 and together and length <= _WIDTH - len(INDENT) * len(step.modes):
                inlined[name] = done.pop()[1]
        if step.target == "operator.setitem":
            target, index, value = step.args
            done.append((step, _Text(f"{literal(target)}[{_index(index, {})}] = {literal(value)}")))
        else:
            text = _expression(step, inlined)
            done.append((step, text))
    return done


def _comment(site: Site) -> str:
    """src/repro/origins.c reads these."""
    return plain_text(f"# {os.path.basename(site.file)}:{site.line}: {site.source or ''}").rstrip()


def function_source(body: Body, *, compact: bool = False) -> list[str]:
    """The lines of a `def`. Unless `compact`, comments give the lines that the steps came from."""
    lines = [f"def {body.name}({', '.join(body.parameters)}):"]
    read = {*names_in(body.result), *(name for step in body.steps for name in step.reads)}
    statements = _statements(body, compact)
    modes: tuple[str, ...] = ()
    site = None
    for step, text in statements:
        shared = max(n for n in range(len(modes) + 1) if modes[:n] == step.modes[:n])
        for depth, mode in enumerate(step.modes[shared:], shared + 1):
            lines.append(f"{INDENT * depth}with {mode}:")
        modes, indent = step.modes, INDENT * (len(step.modes) + 1)
        if not compact and step.site and step.site != site:
            lines.append(indent + _comment(step.site))
        site = step.site
        if step is statements[-1][0] and body.result == Ref(step.name):
            return [*lines, f"{indent}return {text.code}"]
        lines.append(indent + (f"{step.name} = " if step.name in read else "") + text.code)
    return [*lines, f"{INDENT}return {literal(body.result)}"]


def class_source(
    name: str, forward: str, backward: str, has_context: bool, lifted: int
) -> list[str]:
    """An autograd.Function around the two graphs that Dynamo made of one.

    The backward graph has no result for the last `lifted` arguments, which Dynamo added.
    """
    context = "None, " if has_context else ""
    call = f"{backward}({context}*gradients, *ctx.kept)"
    padded = [
        f"results = {call}",
        "results = results if isinstance(results, (tuple, list)) else [results]",
        f"return (*results{', None' * lifted})",
    ]
    return [
        f"class {name}(torch.autograd.Function):",
        "    @staticmethod",
        "    def forward(ctx, *args):",
        f"        outputs, ctx.kept = {forward}({context}*args)",
        "        return outputs",
        "",
        "    @staticmethod",
        "    def backward(ctx, *gradients):",
        *indented(padded if lifted else [f"return {call}"], 2),
    ]


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [INDENT * depth + line for line in lines]


def under(modes: Sequence[str], lines: Iterable[str]) -> list[str]:
    return [f"with {', '.join(modes)}:", *indented(lines)] if modes else list(lines)


def settings_code(variant: Variant) -> list[str]:
    """Lines that put the variant's settings in force for the whole process."""
    lines = []
    for field, module in SETTINGS.items():
        settings = getattr(variant, field)
        lines += [f"import {module}"] if settings else []
        lines += [f"{module}.{name} = {literal(value)}" for name, value in settings.items()]
    return lines
