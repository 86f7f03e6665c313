"""Writes a call of a watched graph out as a case."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch._dynamo.symbolic_convert import tls as dynamo_thread

from gradsan._judge import Entry
from gradsan._shield import undisturbed
from gradsan.pytorch.backend import NAME as PINNING_BACKEND
from gradsan.pytorch.calls import Call
from gradsan.pytorch.cures import settings_code
from gradsan.pytorch.graph_program import capture, write_case
from gradsan.pytorch.program import Variant
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.room import borrowing
from gradsan.pytorch.snapshots import contents, snapshot_all
from gradsan.pytorch.tensors import aside

# Settings whose names hold these words have no effect on what is generated.
_HOUSEKEEPING = ("cache", "compile_threads", "trace.", "worker")


def compile_keywords() -> dict[str, Any]:
    """The keywords of `torch.compile` that repeat the compile which is under way on this thread."""
    translator = getattr(dynamo_thread, "current_tx", None)
    backend = getattr(getattr(translator, "output", None), "compiler_fn", None)
    name = getattr(backend, "_compiler_name", None) or "inductor"
    named = name != "inductor" and name in torch._dynamo.list_backends(exclude_tags=())
    # The mode, the options and the global settings have all been applied by now.
    options = _changed(torch._inductor.config) if not named or name == PINNING_BACKEND else {}
    return ({"backend": name} if named else {}) | ({"options": options} if options else {})


def _changed(config: Any) -> dict[str, Any]:
    """The plain settings that are not at their defaults."""
    changed = {}
    for key, entry in sorted(config._config.items()):
        if entry.alias is None and not config._is_default(key):
            value = getattr(config, key)
            matters = not any(word in key for word in _HOUSEKEEPING)
            if matters and isinstance(value, int | float | str) and value != entry.default:
                changed[key] = value
    return changed


def await_tangents(
    call: Call, outputs: Sequence[Any], attempt: Callable[[str, Callable[[], object]], None]
) -> None:
    """Has the call keep the gradients that come back to its outputs."""

    def copy(place: int, tangent: Tensor) -> None:
        with undisturbed(), aside():
            call.tangents[place] = snapshot_all({place: tangent})[place]

    def keep(place: int, tangent: Tensor | None) -> None:
        if call.tangents and tangent is not None:
            attempt("A tangent could not be kept for the dump", lambda: copy(place, tangent))

    call.tangents = [None] * len(outputs)
    for place in {id(output): place for place, output in enumerate(outputs)}.values():
        if isinstance(outputs[place], Tensor) and outputs[place].grad_fn is not None:
            outputs[place].register_hook(functools.partial(keep, place))


def write(
    folder: str,
    graph: Recording,
    call: Call,
    name_of: Callable[[Tensor], str | None],
    finding: Entry,
) -> str:
    """Returns the case's path. Before the backward pass, its tangents are left to chance."""
    assert call.arguments is not None
    # Not during the compile, which changes some of these for itself.
    settings = Variant(
        functorch=_changed(torch._functorch.config), dynamo=_changed(torch._dynamo.config)
    )
    with aside(), borrowing(call.device):
        args = call.arguments.restored()
        with call.modes():
            program = capture(graph.program, args, name_of, graph.compile_keywords, borrow=True)
        program = dataclasses.replace(program, settings=settings_code(settings))
        if any(tangent is not None for tangent in call.tangents):
            program = program.with_tangents([contents(tangent) for tangent in call.tangents])
        title = "Graph {graph} at step {step}, where the {check} check gave `{verdict}`."
        path = write_case(folder, program, title.format(**finding))
        del args, program
    return str(path)
