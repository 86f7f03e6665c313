"""One Dynamo graph with its real arguments, as a standalone program and as a case file."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.core.secrets import Syntax, masked
from gradsan.pytorch.export.graph_inputs import Input, InputSource, copy_inputs, input_source
from gradsan.pytorch.export.graph_source import (
    class_source,
    function_source,
    imports_for,
    indented,
    literal,
    plain_text,
    under,
)
from gradsan.pytorch.export.graph_steps import (
    NO_GRAD,
    Body,
    Ref,
    Step,
    Translator,
    autocast_mode,
    names_in,
)
from gradsan.pytorch.export.origins import HEADER, origins_source
from gradsan.pytorch.export.own_files import replacing
from gradsan.pytorch.internals.graphs import source_name
from gradsan.pytorch.tensors import files as tensor_files
from gradsan.pytorch.tensors.modes import unnoticed

CASE_FILE, TENSOR_FILE = "case.py", "case.safetensors"

_LOAD = '''def load(device, dtypes):
    """Reads the safetensors file beside this one."""
    data = bytearray(Path(__file__).with_name("{file}").read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    stored = {{}}
    for name, entry in json.loads(data[8:start]).items():
        begin, end = entry["data_offsets"]
        raw = torch.frombuffer(data, dtype=torch.uint8)[start + begin : start + end]
        stored[name] = raw.clone().view(dtypes[entry["dtype"]]).view(entry["shape"]).to(device)
    return stored'''
_WITH_TANGENT = '''@torch.compiler.disable
def with_tangent(output, tangent):
    """Sends the recorded gradient back into the graph."""
    output = output.clone()
    output.register_hook(lambda gradient: tangent.to(gradient.dtype))
    return output'''


@dataclass(frozen=True)
class GraphProgram:
    """The function `graph`, what it is called with, and the gradients that come back to it."""

    inputs: Mapping[str, Input]
    steps: tuple[Step, ...]
    outputs: tuple[str | None, ...]  # None for what is no tensor or variable
    ambient: tuple[str, ...]  # the `with` items around the call
    translator: Translator  # holds the nested graphs, and gives out names
    # By output. Without the mapping, outputs get random tangents; without an entry, none.
    tangents: Mapping[str, Input] | None = None
    compile_keywords: Mapping[str, Any] = field(default_factory=dict)
    settings: Sequence[str] = ()  # lines that change the compiler's global settings
    names: Mapping[str, str] = field(default_factory=dict)  # the user's, by input

    def with_tangents(self, tangents: Sequence[Tensor | None]) -> "GraphProgram":
        """With the real gradient of each of the graph's outputs; None where none came."""
        pairs = zip(self.outputs, tangents, strict=True)
        with unnoticed():
            given = {n: Input(t.detach().contiguous()) for n, t in pairs if n and t is not None}
        return dataclasses.replace(self, tangents=given)

    @property
    def results(self) -> list[str]:
        return list(dict.fromkeys(name for name in self.outputs if name))

    def definitions(self, *, compact: bool = False) -> list[list[str]]:
        """The lines of `graph`, last, and of each function and class that it needs."""
        refs = [Ref(name) for name in self.results]
        body = Body(
            "graph", tuple(self.inputs), self.steps, refs[0] if len(refs) == 1 else tuple(refs)
        )
        blocks = [function_source(body, compact=compact)]
        needed = {n for s in self.steps for n in (*s.reads, s.target.partition(".")[0])}
        nested = self.translator
        if needed & {*(one.name for one in nested.bodies), *(one[0] for one in nested.functions)}:
            blocks[:0] = [function_source(one, compact=compact) for one in nested.bodies]
            blocks[-1:-1] = [class_source(*one) for one in nested.functions]
        return blocks

    def tangent_inputs(self) -> dict[str, Input]:
        return {f"{name}__grad": item for name, item in (self.tangents or {}).items()}

    def input_source(self) -> InputSource:
        written = any(step.writes_in_place for step in self.steps)
        inputs = {**self.inputs, **self.tangent_inputs()}
        return input_source(
            inputs, lambda wish: wish.replace("_memory", "__memory"), written=written
        )

    def case_blocks(self, loading: str, *, compact: bool = False) -> list[list[str]]:
        """The definitions up to `case`, in which the expression `loading` reads the tensors."""
        made = self.input_source()
        arguments = literal(tuple(map(Ref, [*self.inputs, *self.tangent_inputs()])))
        blocks, function = self.definitions(compact=compact), "graph"
        if self.ambient or self.tangents is not None:
            blocks += [*([[_WITH_TANGENT]] if self.tangents else []), self._step_source()]
            # Reports name the arguments by these parameters.
            names = ", ".join([*self.inputs, *self.tangent_inputs()])
            function = f"(lambda {names}: step({names}))"
        lines = [*([f"stored = {loading}"] if made.stored else []), *made.lines]
        blocks.append(["def case(device):", *indented([*lines, f"return {function}, {arguments}"])])
        return blocks

    def case_source(self, title: str) -> tuple[str, dict[str, Tensor]]:
        """A case file, and the tensors that belong in `TENSOR_FILE` beside it."""
        stored = self.input_source().stored
        dtypes = {tensor_files.code_of(t.dtype): t.dtype for t in stored.values()}
        blocks = self.case_blocks(f"load(device, {literal(dtypes)})")
        blocks[-1:-1] = [[_LOAD.format(file=TENSOR_FILE)]] if stored else []
        code = "\n\n\n".join("\n".join(block) for block in blocks)
        # The user's text stays off the first two lines, where Python looks for an encoding.
        head = [HEADER, "", f"# {plain_text(title)}", ""]
        head += ["import json", "from pathlib import Path", ""] if stored else []
        head += imports_for(code)
        head += self.settings
        if self.compile_keywords:
            head += ["", f"COMPILE = {literal(dict(self.compile_keywords))}"]
        bodies = (self.steps, *(body.steps for body in self.translator.bodies))
        origins = origins_source((s.site for steps in bodies for s in steps if s.site), self.names)
        return "\n".join([*head, "", "", code, "", "", *origins, ""]), stored

    def _step_source(self) -> list[str]:
        names = [f"{name}__out" for name in self.results]
        call = f"{', '.join(names) or '_'} = graph({', '.join(self.inputs)})"
        if self.tangents is not None:
            names = [
                f"with_tangent({n}__out, {n}__grad)" if n in self.tangents else f"{n}__out"
                for n in self.results
            ]
            names = [n if "(" in n else f"getattr({n}, 'data', {n})" for n in names]
        return [
            "# Stands for the uncompiled code around the graph.",
            "@torch.compiler.disable(recursive=False)",
            f"def step({', '.join([*self.inputs, *self.tangent_inputs()])}):",
            *indented([*under(self.ambient, [call]), f"return {', '.join(names)}".rstrip()]),
        ]


def ambient_items() -> tuple[str, ...]:
    """The grad mode and autocast that are in force, as `with` items."""
    devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    autocasts = [autocast_mode(device, torch.get_autocast_dtype(device)) for device in devices]
    return (*autocasts, *([] if torch.is_grad_enabled() else [NO_GRAD]))


def capture(
    module: fx.GraphModule,
    args: Sequence[Any],
    name_of: Callable[[Tensor], str | None] = lambda tensor: None,
    compile_keywords: Mapping[str, Any] | None = None,
    *,
    borrow: bool = False,
) -> GraphProgram:
    """Copies a call that is about to start, under its own autocast and grad mode.

    With `borrow` it keeps the tensors themselves, which must not change while it is used.
    Raises UnwritableError if standalone source cannot express it.
    """
    ambient, translator = ambient_items(), Translator()
    given = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
    with unnoticed():
        known, tensors = _bind(given, translator, name_of)
        sizes, dynamic = _bind_sizes(given, known, translator)
        steps, result = translator.translate(module, known, grad=NO_GRAD not in ambient)
        inputs = copy_inputs(tensors | translator.constants, borrow=borrow)
    inputs = {n: dataclasses.replace(v, dynamic=dynamic.get(n, ())) for n, v in inputs.items()}
    outputs = tuple(next(iter(names_in(item)), None) for item in result)
    keywords = dict(compile_keywords or {})
    names = {variable: name for variable, t in tensors.items() if (name := name_of(t))}
    program = GraphProgram(
        inputs, (*sizes, *steps), outputs, ambient, translator, None, keywords, names=names
    )
    program.case_source("")  # so that what cannot be written is refused now
    return program


def _bind(
    given: Mapping[fx.Node, Any], translator: Translator, name_of: Callable[[Tensor], str | None]
) -> tuple[dict[fx.Node, Any], dict[str, Tensor]]:
    known: dict[fx.Node, Any] = {}
    tensors: dict[str, Tensor] = {}
    names: dict[int, str] = {}
    for node, value in given.items():
        if not isinstance(value, Tensor):
            known[node] = value
        elif value.dim() == 0 and {user.target for user in node.users} == {"item"}:
            # Dynamo passes a Python float that varies as a tensor.
            known |= dict.fromkeys([node, *node.users], value.item())
        else:
            if id(value) not in names:
                names[id(value)] = translator.fresh(name_of(value) or source_name(node))
                tensors[names[id(value)]] = value
            known[node] = Ref(names[id(value)])
    return known, tensors


def _bind_sizes(
    given: Mapping[fx.Node, Any], known: dict[fx.Node, Any], translator: Translator
) -> tuple[list[Step], dict[str, tuple[int, ...]]]:
    """A symbolic size is read from its tensor. Any other symbol keeps the value that it had."""
    symbols = {
        str(node.meta.get("example_value")): node
        for node, value in given.items()
        if isinstance(value, int) and node.users
    }
    steps, dynamic = [], {}
    for node in (node for node in given if isinstance(known[node], Ref)):
        shape = list(getattr(node.meta.get("example_value"), "shape", ()))
        varying = [place for place, size in enumerate(shape) if isinstance(size, torch.SymInt)]
        dynamic[known[node].name] = tuple(varying)
        for place in varying:
            if symbol := symbols.pop(str(shape[place]), None):
                steps.append(Step(translator.fresh("size"), ".size", (known[node], place)))
                known[symbol] = Ref(steps[-1].name)
    return steps, dynamic


def write_case(folder: str | os.PathLike[str], program: GraphProgram, title: str = "") -> Path:
    """Writes `case.py` and its tensors, each whole or not at all, and returns the former's path."""
    source, stored = program.case_source(title or "One compiled graph, with its real arguments.")
    names = [CASE_FILE, *([TENSOR_FILE] if stored else [])]
    with replacing(Path(folder), names) as staging, unnoticed():
        (staging / CASE_FILE).write_text(masked(source, Syntax.PYTHON), encoding="utf-8")
        if stored:
            tensor_files.save(stored, staging / TENSOR_FILE)
    return Path(folder, CASE_FILE)
