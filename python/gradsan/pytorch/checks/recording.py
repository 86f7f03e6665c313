"""The record of one compiled graph, which the checks read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, fx

from gradsan.core.graph import Kind
from gradsan.core.judge import Label
from gradsan.core.native import Entry
from gradsan.pytorch.checks.headroom import HazardMeter
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.internals.graphs import source_name
from gradsan.pytorch.replay.calls import Call


class Recording:
    """Dynamo's graph, what the compiler made of it, and what its checks have shown so far."""

    def __init__(self, program: fx.GraphModule) -> None:
        self.program = program
        self.number = 0  # in the session that has it now
        self.joint: Joint | None = None  # None if the compiler's graphs could not be copied
        self.trains = False
        self.kernels: dict[str, list[str]] = {}
        self.compile_keywords: dict[str, Any] = {}
        # Calls AOTAutograd's runtime with Dynamo's arguments, and with a stand-in for both passes.
        self.run_with: Callable[..., Any] | None = None

        self.calls = 0
        self.backward_calls = 0
        self.backward_checks = 0
        self.traced = False
        self.trace_is_unfinished = False  # so that the next session to have it tries again
        self.spares_memory = True  # as its session does
        self.eager_is_wrong = False  # as `trace` has found, so that it is no reference
        self.floors: dict[str, float] = {}  # of the gradients, while all pass clearly
        self.meter = HazardMeter()
        self.hazards: dict[int, Entry] = {}
        # Why a call was not one that the graph is made for, which outranks any guess.
        self.misuse: Entry | None = None
        self.suspects: list[int] = []
        self.gradient_nodes: dict[str, int] = {}
        self._sources = [source_name(node) for node in program.graph.find_nodes(op="placeholder")]

    @property
    def may_draw(self) -> bool:
        return self.joint is None or any(node.kind == Kind.RANDOM for node in self.joint.nodes)

    def labels(
        self, args: Sequence[Any], name_of: Callable[[Tensor, str], str | None]
    ) -> list[Label]:
        """For the gradient of each argument. `name_of` also gets the variable that Dynamo read."""
        # The first argument may be a list, whose items count one by one.
        items = range(len(args) - len(self._sources) + 1)
        listed = [f"{self._sources[0]}[{k}]" for k in items] if len(items) > 1 else []
        pairs = list(zip(args, listed + self._sources[bool(listed) :], strict=False))
        names = (name_of(arg, source) if isinstance(arg, Tensor) else None for arg, source in pairs)
        return [
            Label(name or f"{source} (graph {self.number})", "gradient", internal=name is None)
            for name, (_, source) in zip(names, pairs, strict=True)
        ]

    def input_label(self, labels: Sequence[Label], index: int) -> Label:
        """`labels` are those of a call's arguments."""
        assert self.joint is not None
        node = self.joint.nodes[index]
        if node.argument is not None and node.argument < len(labels):
            return labels[node.argument]
        return Label(f"{node.name} (graph {self.number})", "gradient", internal=True)

    def gradients(self, labels: Sequence[Label] | None) -> list[Label]:
        """Those that a call gives. One label stands for them all if they are not known."""
        if self.joint is None or labels is None:
            return [Label(f"the gradients of graph {self.number}", "gradient", internal=True)]
        return [self.input_label(labels, source) for _, _, source in self.joint.gradients]


class Subject(NamedTuple):
    """One call of a graph, under a check."""

    graph: Recording
    joint: Joint
    call: Call
