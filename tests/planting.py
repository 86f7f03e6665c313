"""Plants faults in the real compiler: in Inductor's passes and in its decompositions."""

import contextlib
from unittest import mock

import torch
from torch._inductor import decomposition

aten = torch.ops.aten


def gradient_slot(graph, shape):
    """The position of the first result with this shape, if `graph` is a backward graph."""
    if not any("tangents" in node.name for node in graph.find_nodes(op="placeholder")):
        return None
    results = graph.output_node().args[0]
    shapes = [node is not None and tuple(node.meta["val"].shape) for node in results]
    return shapes.index(shape) if shape in shapes else None


def spoiling(shape, spoil):
    """Options under which a post-grad pass replaces one gradient by `spoil(graph, node)`."""

    def plant(graph):
        slot = gradient_slot(graph, shape)
        if slot is not None:
            output = graph.output_node()
            results = list(output.args[0])
            with graph.inserting_before(output):
                spoiled = spoil(graph, results[slot])
            spoiled.meta["val"] = results[slot].meta["val"]
            results[slot] = spoiled
            output.args = (tuple(results),)

    return {"options": {"post_grad_custom_post_pass": plant}}


def scaled(factor):
    return lambda graph, node: graph.call_function(aten.mul.Tensor, (node, factor))


def first_row_zeroed(graph, node):
    row = graph.call_function(aten.select.int, (node, 0, 0))
    zeros = graph.call_function(aten.mul.Tensor, (row, 0))
    return graph.call_function(aten.select_scatter.default, (node, zeros, 0, 0))


@contextlib.contextmanager
def decomposed_as(operator, function):
    """Inside this context, Inductor decomposes `operator` into `function`."""
    table = decomposition.fast_random_decomps()
    with (
        mock.patch.dict(decomposition.decompositions, {operator: function}),
        mock.patch.dict(table, {operator: function}),
    ):
        yield
