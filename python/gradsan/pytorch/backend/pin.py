"""The pin: a rounding at just the values that the two passes could see at different precisions."""

import functools
import hashlib
import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from torch import fx

from gradsan.core.native import LIBRARY
from gradsan.pytorch.graph.copying import copy_graphs
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.graph.tags import name_and_tags
from gradsan.pytorch.internals import pin_operator

# Names a value across compiles of one program.
PinKey = tuple[str, str | None, int | None]


def key_of(node: Node) -> PinKey:
    """A region is partitioned, and so pinned, on its own, where its nodes have no prefix."""
    return (
        node.name.rpartition("/")[2],
        node.site and node.site.file,
        node.site and node.site.line,
    )


def _pin_node(graph: fx.Graph, node: fx.Node) -> None:
    """The rounded value takes over the name, by which the other graph knows it."""
    with graph.inserting_after(node):
        pin = graph.create_node(
            "call_function", pin_operator.PIN, (node,), name=f"{node.name}_unpinned"
        )
    node.replace_all_uses_with(pin, delete_user_cb=lambda user: user is not pin)
    pin.name, node.name = node.name, pin.name
    pin.meta = dict(node.meta)


class PinningPartitioner(pin_operator.CustomPartitionerFn):
    """Partitions as Inductor would, then pins both graphs. What is saved does not change."""

    def __init__(self, inner: Any = None, only: Collection[PinKey] | None = None) -> None:
        self._inner = inner
        self._only = only

    def __call__(
        self, gm: fx.GraphModule, joint_inputs: Sequence[Any], **kwargs: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        graphs = (self._inner or pin_operator.min_cut_rematerialization_partition)(
            gm, joint_inputs, **kwargs
        )
        joint = copy_graphs(*graphs)
        planned = (joint.nodes[index] for index in joint.analysis.pins())
        chosen = {n.index for n in planned if self._only is None or key_of(n) in self._only}
        pin_operator.count_pins(len(chosen))
        for module, indices in zip(
            graphs, (joint.forward_nodes, joint.backward_nodes), strict=True
        ):
            for node in list(module.graph.nodes):
                if node.op == "call_function" and indices.get(node.name) in chosen:
                    _pin_node(module.graph, node)
            module.recompile()
        return graphs[0], graphs[1]

    def uuid(self) -> str:
        """Part of the key of both graph caches, which keeps pinned graphs apart from plain ones."""
        only = None if self._only is None else sorted(self._only, key=repr)
        identity = (_digest_of_code(), self._inner and self._inner.uuid(), only)
        return hashlib.sha256(repr(identity).encode()).hexdigest()


@functools.cache
def _digest_of_code() -> str:
    """Of all that decides where the pins go and what they compute."""
    deciding: list[Any] = [key_of, copy_graphs, Joint, Node, name_and_tags, pin_operator.count_pins]
    files = [*map(inspect.getfile, deciding), str(LIBRARY)]
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()
