"""The cures that gradsan knows, and the lines that a user pastes to get one."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gradsan.core.cures import remedies
from gradsan.core.native import Entry
from gradsan.pytorch.backend import backend
from gradsan.pytorch.export.graph_source import literal, settings_code
from gradsan.pytorch.export.graph_steps import UnwritableError
from gradsan.pytorch.internals.settings import SETTINGS, has_setting, setting
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program


@dataclass(frozen=True)
class Cure:
    """`mechanisms` are those that it is made for, and `stages` those that it changes."""

    name: str
    variant: Variant
    stages: tuple[str, ...]
    mechanisms: tuple[str, ...] = ()
    required: bool = False  # it is in every table
    keeps_inductor: bool = True
    device: str | None = None  # the only kind on which it does anything

    @property
    def names(self) -> list[str]:
        """What `gradsan.cure` and `run --cure` take."""
        lines = self.variant.options.get(backend.UNCOMPILED, ())
        return [f"uncompiled={line}" for line in lines] or [self.name]


def _cure_of(remedy: Entry) -> Cure:
    """From a row of src/judge/remedies.c."""
    variant = Variant(remedy["backend"], **{field: remedy[field] for field in SETTINGS})
    words = (tuple(remedy[key].split()) for key in ("stages", "mechanisms"))
    facts = {key: remedy[key] for key in ("required", "keeps_inductor", "device")}
    return Cure(remedy["name"], variant, *words, **facts)  # type: ignore[arg-type]


_CURES = tuple(map(_cure_of, remedies()))
# The second one's variant lacks the operators, which have to be searched for.
PIN, UNCOMPILED = (cure for cure in _CURES if cure.variant.backend == backend.NAME)


def _changes(
    field: str, wanted: Mapping[str, Any], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The settings that this PyTorch has, and that are not so already."""
    return {
        name: value
        for name, value in wanted.items()
        if has_setting(field, name)
        and (given is None or given.get(name, setting(field, name)) != value)
    }


def cures_for(program: Program | None, device: str | None = None) -> Iterator[Cure]:
    """The cures that could change anything for this program, with this PyTorch.

    For a script there is only the kind of its `device`, and its settings are not known.
    """
    given = (program.compiler.keywords(Variant()).get("options") or {}) if program else None
    for cure in _CURES:
        if cure.required or cure.variant.backend:
            yield cure
        elif cure.device in (None, program.device.type if program else device):
            changes: dict[str, Any] = {
                f: _changes(f, getattr(cure.variant, f), given) for f in SETTINGS
            }
            if any(changes.values()):
                yield dataclasses.replace(cure, variant=Variant(None, **changes))


def code_for_any(cure: Cure) -> str:
    """Lines for the top of a script, whoever calls `torch.compile` in it."""
    return "\n".join(["import gradsan", *(f"gradsan.cure({literal(n)})" for n in cure.names)])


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
