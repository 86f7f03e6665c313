"""The ways to make a graph program smaller. The result may have lost the fault."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.core.cut import Dataflow, Role
from gradsan.pytorch.export.graph_inputs import Input
from gradsan.pytorch.export.graph_program import GraphProgram
from gradsan.pytorch.export.graph_source import imports_for, literal
from gradsan.pytorch.export.graph_steps import NO_GRAD, Ref, Step
from gradsan.pytorch.tensors.copies import duplicate, is_plain
from gradsan.pytorch.tensors.layouts import dense_order

_TAKE_SHAPES = ("view", "reshape", "expand", "unflatten", "layer_norm", "rms_norm", "zeros", "ones")


class Cutter:
    """Runs a program eagerly once, and then cuts parts out of it at the values that it saw."""

    def __init__(self, program: GraphProgram, device: str, seed: int) -> None:
        self.program = program
        self._values: dict[str, Input] = {}
        self._tangents: dict[str, Input] = {}
        self._record(device, seed)
        self.dataflow = _dataflow(program, self._values)

    def _record(self, device: str, seed: int) -> None:
        steps = []
        for step in self.program.steps:
            steps.append(step)
            if step.target != "operator.setitem":  # which has no value
                steps.append(Step(f"_{step.name}", "tap", (step.name, Ref(step.name))))
        tapped = dataclasses.replace(self.program, steps=tuple(steps))
        code = "\n".join(line for block in tapped.case_blocks("tensors") for line in block)
        stored = {name: value.clone() for name, value in tapped.input_source().stored.items()}
        namespace: dict[str, Any] = {"tap": self._tap, "tensors": stored}
        exec("\n".join([*imports_for(code), code]), namespace)
        torch.manual_seed(seed)
        function, args = namespace["case"](device)
        outputs = function(*args)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        live = [out for out in outputs if isinstance(out, Tensor) and out.requires_grad]
        if live and self.program.tangents is not None:
            torch.autograd.backward(live, [torch.ones_like(out) for out in live])

    def _tap(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and is_plain(value):
            with torch.no_grad():
                copy = duplicate(value) if dense_order(value) is not None else value.clone()
            self._values[name] = Input(copy, value.requires_grad)
            if value.requires_grad:
                value.register_hook(functools.partial(self._keep_tangent, name))

    def _keep_tangent(self, name: str, tangent: Tensor | None) -> None:
        if tangent is not None:
            self._tangents[name] = Input(tangent.detach().contiguous().clone())

    def cut(self, wanted: Collection[int]) -> GraphProgram:
        """Only these steps. What they read of the rest becomes input, and their ends output."""
        program = self.program
        roles = list(zip(program.steps, self.dataflow.cut(wanted), strict=True))
        steps = tuple(step for step, role in roles if role >= Role.INNER)
        outputs = [
            step.name
            for step, role in roles
            if role == Role.OUTPUT or (role == Role.INNER and step.name in program.outputs)
        ]
        read = {name for step in steps for name in step.reads}
        written = {name for step in steps if step.writes_in_place for name in step.reads[:1]}
        inputs = {name: item for name, item in program.inputs.items() if name in read}
        seeded = any(item.recipe for item in program.inputs.values())
        for name in (step.name for step, role in roles if role == Role.INPUT):
            item = dataclasses.replace(self._values[name], has_history=name in written)
            inputs[name] = _seeded(item) if seeded else item
        tangents = {name: self._tangents[name] for name in outputs if name in self._tangents}
        return dataclasses.replace(
            program,
            inputs=inputs,
            steps=steps,
            outputs=tuple(outputs),
            tangents=None if program.tangents is None else tangents,
        )


def _dataflow(program: GraphProgram, recorded: Collection[str]) -> Dataflow:
    places = {step.name: place for place, step in enumerate(program.steps)}
    return Dataflow(
        [[places[name] for name in step.reads if name in places] for step in program.steps],
        [step.name in recorded for step in program.steps],
    )


def with_one_output(program: GraphProgram, output: str) -> GraphProgram:
    """Only what this output depends on, and what is written in place."""
    wanted = [n for n, s in enumerate(program.steps) if s.name == output or s.writes_in_place]
    roles = _dataflow(program, ()).cut(wanted)
    steps = tuple(s for s, role in zip(program.steps, roles, strict=True) if role != Role.DROPPED)
    read = {output, *(name for step in steps for name in step.reads)}
    return dataclasses.replace(
        program,
        inputs={name: item for name, item in program.inputs.items() if name in read},
        steps=steps,
        outputs=(output,),
        tangents=program.tangents and {n: t for n, t in program.tangents.items() if n == output},
    )


def without_surroundings(program: GraphProgram) -> GraphProgram:
    """With random tangents, static shapes, and the caller's autocast inside the graph."""
    inside = tuple(mode for mode in program.ambient if mode != NO_GRAD)
    return dataclasses.replace(
        program,
        inputs={name: dataclasses.replace(v, dynamic=()) for name, v in program.inputs.items()},
        steps=tuple(dataclasses.replace(s, modes=(*inside, *s.modes)) for s in program.steps),
        ambient=tuple(mode for mode in program.ambient if mode == NO_GRAD),
        tangents=None,
    )


def stored_names(program: GraphProgram) -> list[str]:
    """The inputs and tangents that are loaded, and that a recipe could replace."""
    items = {**program.inputs, **program.tangent_inputs()}
    return [n for n, item in items.items() if not item.recipe and _seeded(item).recipe]


def with_seeded(program: GraphProgram, names: Collection[str]) -> GraphProgram:
    """With these inputs and tangents drawn at random."""
    inputs = {n: _seeded(item) if n in names else item for n, item in program.inputs.items()}
    tangents = program.tangents and {
        output: _seeded(item) if name in names else item
        for output, (name, item) in zip(
            program.tangents, program.tangent_inputs().items(), strict=True
        )
    }
    return dataclasses.replace(program, inputs=inputs, tangents=tangents)


def _seeded(item: Input) -> Input:
    value = item.value
    with contextlib.suppress(RuntimeError):  # a dtype that has no arithmetic
        if value.numel() and dense_order(value) is not None and value.isfinite().all():
            return dataclasses.replace(item, recipe=_recipe(value))
    return item


def _recipe(value: Tensor) -> str:
    """Random numbers with the value's mean and spread, or its range if it holds integers."""
    shape = literal(tuple(value.shape))
    sizes = shape[1:-1].rstrip(",") or shape
    cast = "" if value.dtype in (torch.float32, torch.int64) else f".to({value.dtype})"
    if value.is_complex():
        return f"torch.randn({sizes}, dtype={value.dtype}, device=device)"
    if value.dtype == torch.bool:
        return f"(torch.rand({sizes}, device=device) < {value.float().mean():.2g})"
    if not value.is_floating_point():
        low, high = int(value.min()), int(value.max()) + 1
        return f"torch.randint({low}, {high}, {shape}, device=device){cast}"
    mean, spread = float(value.double().mean()), float(value.double().std(correction=0))
    # A mean that is within chance of 0 is 0.
    mean = mean if abs(mean) > 3 * spread / value.numel() ** 0.5 else 0.0
    digits = 2 if abs(mean) < spread else 4
    numbers = f"{float(f'{mean:.{digits}g}')}, {float(f'{spread:.2g}')}"
    return f"torch.normal({numbers}, {shape}, device=device){cast}"


def sizes_of(program: GraphProgram) -> list[int]:
    """The distinct sizes of the inputs' dimensions, largest first."""
    return sorted({n for item in program.inputs.values() for n in item.value.shape}, reverse=True)


def resized(program: GraphProgram, old: int, new: int) -> GraphProgram:
    """With `new` for the size `old` in every shape, and in indices that range up to it."""

    def swap(item: Any) -> Any:
        return new if type(item) is int and item == old else item

    def step_resized(step: Step) -> Step:
        if step.target.rpartition(".")[2] not in _TAKE_SHAPES:
            return step
        return dataclasses.replace(step, args=tuple(fx.node.map_aggregate(step.args, swap)))

    def input_resized(item: Input) -> Input:
        value = item.value[tuple(slice(swap(size)) for size in item.value.shape)]
        if value.dtype in (torch.int32, torch.int64) and value.numel():
            value = value % new if old <= 2 * int(item.value.max()) < 2 * old else value
        if value.shape == item.value.shape and torch.equal(value, item.value):
            return item
        smaller = dataclasses.replace(item, value=value.clone(), recipe=None)
        return _seeded(smaller) if item.recipe else smaller

    return dataclasses.replace(
        program,
        inputs={name: input_resized(item) for name, item in program.inputs.items()},
        steps=tuple(map(step_resized, program.steps)),
        tangents=program.tangents and {n: input_resized(t) for n, t in program.tangents.items()},
    )
