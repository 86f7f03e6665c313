"""The cures that gradsan knows, and the lines that a user pastes to get one."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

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


_DYNAMO, _AUTOGRAD, _PARTITIONER = ("dynamo",), ("aot-autograd",), ("partitioner",)
_PASS, _CODEGEN = ("inductor-pass",), ("inductor-codegen",)
_INDUCTOR = ("decomposition", *_PASS, *_CODEGEN)
_ROUNDING = ("split-rounding", "tie-mask")
_EAGER_NUMERICS = ("division_rounding", "disable_ftz", "use_pytorch_libdevice")


def _switch(config: str, name: str, value: object, *facts: tuple[str, ...], **more: Any) -> Cure:
    settings: dict[str, Any] = {config: {name: value}}
    variant = Variant(None, **settings)
    return Cure(f"{name}={value}", variant, *facts, **more)  # type: ignore[arg-type]


PIN = Cure("pin", Variant(backend.NAME), _CODEGEN, _ROUNDING, required=True)
# Its variant lacks the operators, which have to be searched for.
UNCOMPILED = Cure(
    "uncompiled operators",
    Variant(backend.NAME),
    _AUTOGRAD + _PARTITIONER + _INDUCTOR,
    ("mutated-recompute", "repeated-random-draw", "low-precision-scatter"),
)

# Where the evidence or the clock cannot tell two apart, the earlier is preferred.
_CURES = (
    PIN,
    Cure(
        "emulate_precision_casts",
        Variant(options={"emulate_precision_casts": True}),
        _CODEGEN,
        (*_ROUNDING, "skipped-cast"),
        required=True,
    ),
    _switch("options", "emulate_precision_casts_on_saved_tensors", True, _CODEGEN, _ROUNDING),
    _switch("functorch", "backward_pass_autocast", "off", _AUTOGRAD, ("backward-autocast",)),
    _switch("functorch", "enable_autograd_cache", False, _AUTOGRAD, ("stale-cache",)),
    _switch("dynamo", "specialize_float", True, _DYNAMO, ("stale-cache",)),
    _switch("functorch", "activation_memory_budget", 1.0, _PARTITIONER, ("repeated-random-draw",)),
    _switch("options", "fallback_random", True, _PASS, ("repeated-random-draw",)),
    _switch("options", "triton.mix_order_reduction", False, _CODEGEN, device="cuda"),
    _switch("options", "pattern_matcher", False, _PASS),
    _switch("options", "use_joint_graph_passes", False, _PASS),
    _switch("options", "use_post_grad_passes", False, _PASS),
    _switch("options", "online_softmax", False, _CODEGEN, device="cuda"),
    _switch("options", "split_reductions", False, _CODEGEN, device="cuda"),
    _switch("options", "layout_optimization", False, _CODEGEN),
    _switch("options", "inplace_buffers", False, _CODEGEN),
    _switch("options", "allow_buffer_reuse", False, _CODEGEN),
    _switch("functorch", "donated_buffer", False, _AUTOGRAD + _CODEGEN),
    _switch("functorch", "cse", False, _PARTITIONER),
    _switch("dynamo", "capture_autograd_function", False, _DYNAMO),
    Cure(
        "eager_numerics",
        Variant(options={f"eager_numerics.{name}": True for name in _EAGER_NUMERICS}),
        _CODEGEN,
        device="cuda",
    ),
    UNCOMPILED,
    Cure("aot_eager", Variant("aot_eager"), _INDUCTOR, required=True, keeps_inductor=False),
)


def _changes(field: str, wanted: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that this PyTorch has, and that are not so already."""
    return {
        name: value
        for name, value in wanted.items()
        if has_setting(field, name) and given.get(name, setting(field, name)) != value
    }


def cures_for(program: Program) -> Iterator[Cure]:
    """The cures that could change anything for this program, with this PyTorch."""
    backend.register()
    given = program.compiler.keywords(Variant()).get("options") or {}
    for cure in _CURES:
        if cure.required or cure.variant.backend:
            yield cure
        elif cure.device in (None, program.device.type):
            changes: dict[str, Any] = {
                f: _changes(f, getattr(cure.variant, f), given) for f in SETTINGS
            }
            if any(changes.values()):
                yield dataclasses.replace(cure, variant=Variant(None, **changes))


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
