"""Keeps a call of a graph while it is checked, to write it out as a case if it is wrong."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor, fx
from torch._dynamo.symbolic_convert import tls as dynamo_thread

from gradsan._judge import Entry
from gradsan.pytorch.arguments import writable_alias
from gradsan.pytorch.backend import NAME as PINNING_BACKEND
from gradsan.pytorch.cures import settings_code
from gradsan.pytorch.graph_inputs import copy_inputs
from gradsan.pytorch.graph_program import capture, write_case
from gradsan.pytorch.program import Variant
from gradsan.pytorch.stance import ambient_modes
from gradsan.pytorch.stats import comparable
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


class KeptCall:
    """The arguments of one call as they were before it, and later the tangents of its outputs."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._ambient = ambient_modes()
        # Not during the compile, which changes some of these for itself.
        self._settings = Variant(
            functorch=_changed(torch._functorch.config), dynamo=_changed(torch._dynamo.config)
        )
        # Parameters stay as they are until the backward pass is over.
        perishable = {
            str(id(arg)): arg
            for arg in args
            if comparable(arg) and not isinstance(arg, torch.nn.Parameter)
        }
        with aside():
            copies = copy_inputs(perishable)
            tensors = {k: c.value.requires_grad_(c.requires_grad) for k, c in copies.items()}
            with torch.enable_grad():
                tensors |= {k: writable_alias(c.value) for k, c in copies.items() if c.has_history}
        self._args = [tensors.get(str(id(arg)), arg) for arg in args]
        self._tangents: list[Tensor | None] = []

    def await_tangents(self, outputs: Sequence[Any], resume: Callable[["KeptCall"], None]) -> None:
        """Calls `resume` just before the backward pass of this call."""

        def keep(place: int, tangent: Tensor | None) -> None:
            if self._tangents:
                with aside():
                    self._tangents[place] = None if tangent is None else tangent.clone()
                resume(self)

        self._tangents = [None] * len(outputs)
        for place in {id(output): place for place, output in enumerate(outputs)}.values():
            if isinstance(outputs[place], Tensor) and outputs[place].grad_fn is not None:
                outputs[place].register_hook(functools.partial(keep, place))

    def release(self) -> None:
        """The hooks live for as long as the program keeps an output."""
        self._args, self._tangents = [], []

    def write(
        self,
        folder: str,
        module: fx.GraphModule,
        name_of: Callable[[Tensor], str | None],
        keywords: dict[str, Any],
        finding: Entry,
    ) -> str:
        """Returns the case's path. Before the backward pass, its tangents are left to chance."""
        with aside(), self._ambient():
            program = capture(module, self._args, name_of, keywords)
        program = dataclasses.replace(program, settings=settings_code(self._settings))
        if self._tangents:
            program = program.with_tangents(self._tangents)
        title = "Graph {graph} at step {step}, where the {check} check gave `{verdict}`."
        return str(write_case(folder, program, title.format(**finding)))
