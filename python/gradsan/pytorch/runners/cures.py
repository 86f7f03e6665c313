"""The settings that a cure could change, and the lines that a user pastes to get one."""

import dataclasses
import itertools
from collections.abc import Iterable

from gradsan.core.native import Entry
from gradsan.pytorch.export.graph_source import literal, settings_code
from gradsan.pytorch.export.graph_steps import UnwritableError
from gradsan.pytorch.internals.settings import SETTINGS, setting, setting_names
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program


def known_settings() -> Entry:
    """By field, those that this PyTorch has. Their values are left at None."""
    return {field: dict.fromkeys(setting_names(field)) for field in SETTINGS}


def settings_of(program: Program, wanted: Iterable[Entry]) -> Entry:
    """The same, with the program's values for those that the `wanted` changes name."""
    found, given = known_settings(), program.compiler.keywords(Variant()).get("options") or {}
    for change, field in itertools.product(wanted, SETTINGS):
        for name in change[field].keys() & found[field].keys():
            found[field][name] = given.get(name, setting(field, name))
    return found


def code_for(program: Program, variant: Variant) -> str:
    """Lines that compile `model` as the variant compiles the program."""
    by_itself = program.compiler.compiles_itself(variant)
    lines = settings_code(variant if by_itself else dataclasses.replace(variant, options={}))
    if not by_itself:
        keywords = (
            f", {key}={_source(value, f'COMPILE[{literal(key)}]')}"
            for key, value in program.compiler.keywords(variant).items()
        )
        lines.append(f"model = torch.compile(model{''.join(keywords)})")
    return "\n".join(lines)


def _source(value: object, place: str) -> str:
    """A value that has no literal, such as a pass of the user's, is taken from its `place`."""
    if isinstance(value, dict):
        items = (f"{literal(k)}: {_source(v, f'{place}[{literal(k)}]')}" for k, v in value.items())
        return f"{{{', '.join(items)}}}"
    try:
        return literal(value)
    except UnwritableError:
        return place
