"""Writes a call of a watched graph out as a case."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.shield import undisturbed
from gradsan.core.native import Entry
from gradsan.pytorch.backend.backend import NAME as PINNING_BACKEND
from gradsan.pytorch.export.graph_program import capture, write_case
from gradsan.pytorch.export.graph_source import settings_code
from gradsan.pytorch.internals.autograd import uncompiled
from gradsan.pytorch.internals.dynamo import backend_under_way
from gradsan.pytorch.internals.settings import changed_settings
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.tensors.modes import unnoticed
from gradsan.pytorch.tensors.room import borrowing
from gradsan.pytorch.tensors.snapshots import contents, snapshot_all


def compile_keywords() -> dict[str, Any]:
    """The keywords of `torch.compile` that repeat the compile which is under way on this thread."""
    name = backend_under_way() or "inductor"
    named = name != "inductor" and name in torch.compiler.list_backends(exclude_tags=())
    # The mode, the options and the global settings have all been applied by now.
    options = changed_settings("options") if not named or name == PINNING_BACKEND else {}
    return ({"backend": name} if named else {}) | ({"options": options} if options else {})


def await_tangents(
    call: Call, outputs: Sequence[Any], attempt: Callable[[str, Callable[[], object]], None]
) -> None:
    """Has the call keep the gradients that come back to its outputs."""

    def copy(place: int, tangent: Tensor) -> None:
        with undisturbed(), unnoticed():
            call.tangents[place] = snapshot_all({place: tangent})[place]

    @uncompiled
    def keep(place: int, tangent: Tensor | None) -> None:
        if call.tangents and tangent is not None:
            attempt("A grad_output could not be kept for the dump", lambda: copy(place, tangent))

    call.tangents = [None] * len(outputs)
    for place in {id(output): place for place, output in enumerate(outputs)}.values():
        if isinstance(outputs[place], Tensor) and outputs[place].grad_fn is not None:
            outputs[place].register_hook(functools.partial(keep, place))


def write(
    folder: str,
    module: fx.GraphModule,
    keywords: dict[str, Any],
    call: Call,
    name_of: Callable[[Tensor], str | None],
    finding: Entry,
) -> str:
    """Returns the case's path. Before the backward pass, its tangents are left to chance."""
    assert call.arguments is not None
    # Not during the compile, which changes some of these for itself.
    settings = Variant(functorch=changed_settings("functorch"), dynamo=changed_settings("dynamo"))
    with unnoticed(), borrowing(call.device):
        args = call.arguments.restored()
        with call.modes():
            program = capture(module, args, name_of, keywords, borrow=True)
        program = dataclasses.replace(program, settings=settings_code(settings))
        if any(tangent is not None for tangent in call.tangents):
            program = program.with_tangents([contents(tangent) for tangent in call.tangents])
        title = "Graph {graph} at step {step}, where the {check} check gave `{verdict}`."
        path = write_case(folder, program, title.format(**finding))
        del args, program
    return str(path)
