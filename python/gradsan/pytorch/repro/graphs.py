"""Captures each graph of a program, with its real arguments and tangents."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, fx

from gradsan.pytorch.export.graph_program import GraphProgram, capture
from gradsan.pytorch.export.graph_steps import UnwritableError
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program


def capture_graphs(program: Program) -> list[GraphProgram | UnwritableError]:
    """The first call of each graph, in the order of their numbers. Only Dynamo runs."""
    graphs: dict[fx.GraphModule, GraphProgram | UnwritableError] = {}
    tangents: dict[fx.GraphModule, list[Tensor | None]] = {}

    def keep(module: fx.GraphModule, place: int, tangent: Tensor | None) -> None:
        tangents[module][place] = None if tangent is None else tangent.detach().clone()

    def call(module: fx.GraphModule, *args: Any) -> Any:
        if module in graphs:
            return module(*args)
        try:
            graphs[module] = capture(module, args, program.leaves.name_of, program.compiler.given)
        except UnwritableError as error:
            graphs[module] = error
        outputs = list(module(*args))
        tangents[module] = [None] * len(outputs)
        for place, output in enumerate(outputs):
            if isinstance(output, Tensor) and output.grad_fn is not None:
                # A copy's gradient lacks what the graph itself sends to that value.
                outputs[place] = output.clone()
                outputs[place].register_hook(functools.partial(keep, module, place))
        return outputs

    def backend(module: fx.GraphModule, examples: Any, **_: Any) -> Callable[..., Any]:
        return lambda *args: call(module, *args)

    list(program.steps(program.compiler.compile(Variant(backend)), 1))
    return [
        graph.with_tangents(tangents[module]) if isinstance(graph, GraphProgram) else graph
        for module, graph in graphs.items()
    ]
