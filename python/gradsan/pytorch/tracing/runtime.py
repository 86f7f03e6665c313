"""What AOTAutograd's runtime does around the captured graphs, as calls that can be made elsewhere.

The runtime maps arguments and results, makes views again and writes to inputs. It cannot leave its
process, so it runs once on tensors without memory while its operators are written down.
"""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.core.graph import Flag
from gradsan.pytorch.checks.sides import gradients_of, run_side, saving
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Ref, Symbols, resolve
from gradsan.pytorch.internals.dispatch import TorchDispatchMode, in_this_thread, with_lazy_views
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.replay.operators import substitute
from gradsan.pytorch.replay.stand_in import StandIn
from gradsan.pytorch.tensors.copies import is_inexact, writable_alias
from gradsan.pytorch.tensors.stats import comparable
from gradsan.pytorch.tracing.comparing import Trace

_META = torch.device("meta")


class _Step(NamedTuple):
    target: Any  # an operator, or the name of what `RecordedRuntime` is given
    args: Any
    kwargs: Any
    results: list[int | None]  # the slot for each leaf of what it returns


@dataclass
class RecordedRuntime:
    """Is a `Trace.runtime`."""

    steps: list[_Step]
    results: dict[tuple[str, int], Ref]

    def __call__(
        self, stand_in: StandIn, args: list[Any], tangents: dict[int, Tensor]
    ) -> dict[tuple[str, int], Tensor]:
        def tangent(place: int, output: Tensor) -> Tensor:
            return (
                tangents[place].to(output.dtype) if place in tangents else torch.zeros_like(output)
            )

        given: dict[Any, Callable[..., Any]] = {
            "arguments": lambda: args,
            "tangent": tangent,
            "forward": stand_in.forward,
            "backward": stand_in.backward,
        }
        reads = [_slots_in((step.args, step.kwargs)) for step in self.steps]
        uses = collections.Counter(_slots_in((self.results,)) + [k for one in reads for k in one])
        values: dict[int | None, Any] = {}

        def look_up(item: Any) -> Any:
            return values[item.slot] if type(item) is Ref else item

        with torch.no_grad():
            for step, slots in zip(self.steps, reads, strict=True):
                own, keywords = substitute((step.args, step.kwargs), look_up)
                made = tree_leaves(given.get(step.target, step.target)(*own, **keywords))
                values |= zip(step.results, made, strict=True)
                uses.subtract(slots)
                for slot in (*slots, *step.results):
                    if slot is None or not uses[slot]:
                        values.pop(slot, None)
                del own, keywords, made
        results = {key: values[one.slot].to_dense() for key, one in self.results.items()}
        return {key: one for key, one in results.items() if comparable(one)}


def _slots_in(item: Any) -> list[int]:
    return [leaf.slot for leaf in tree_leaves(item) if type(leaf) is Ref]


class _Recorder(TorchDispatchMode):
    """Also stands in for the compiled code, with results that have the traced layouts."""

    def __init__(self, joint: Joint) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self._joint, self._is_paused = joint, False
        self._symbols: Symbols = {}
        self._tensors: list[Tensor] = []  # by slot. They must live on, to keep their ids.
        self._slots: dict[int, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with with_lazy_views():
            results = func(*args, **(kwargs or {}))
        return results if self._is_paused else self.note(func, args, kwargs or {}, results)

    def refer(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            if id(item) not in self._slots:
                raise ObstacleError("AOTAutograd's runtime uses a tensor of its own")
            return Ref(self._slots[id(item)])
        return None if isinstance(item, torch.Generator) else item

    def note(self, target: Any, args: Any, kwargs: Any, results: Any) -> Any:
        step = _Step(target, substitute(args, self.refer), substitute(kwargs, self.refer), [])
        for leaf in tree_leaves(results):
            step.results.append(len(self._tensors) if isinstance(leaf, Tensor) else None)
            if isinstance(leaf, Tensor):
                self._slots[id(leaf)] = len(self._tensors)
                self._tensors.append(leaf)
        self.steps.append(step)
        return results

    def forward(self, args: list[Any]) -> list[Any]:
        self._symbols = self._joint.bind_symbols(
            dict(zip(self._joint.forward_inputs, args, strict=True))
        )
        return self.note("forward", [args], {}, self._like(self._joint.forward_outputs))

    def backward(self, args: list[Any]) -> list[Any]:
        # A StandIn has kept what is saved.
        saved = set(self._joint.forward_outputs)
        pairs = zip(self._joint.backward_inputs, args, strict=True)
        args = [None if index in saved else arg for index, arg in pairs]
        return self.note("backward", [args], {}, self._like(self._joint.backward_outputs))

    def tangent(self, place: int, output: Tensor) -> Tensor:
        self._is_paused = True
        like = torch.empty(output.shape, dtype=output.dtype, device=_META)
        self._is_paused = False
        return self.note("tangent", [place, output], {}, like)

    def _like(self, indices: Sequence[int | None]) -> list[Any]:
        self._is_paused = True
        made = {k: self._value_like(self._joint.nodes[k]) for k in indices if k is not None}
        self._is_paused = False
        return [None if index is None else made[index] for index in indices]

    def _value_like(self, node: Node) -> Any:
        def size(expression: Any) -> Any:
            try:
                return resolve(expression, self._symbols)
            except LookupError:
                if node.flags & Flag.SAVED and not self._is_returned(node):
                    return 1  # The runtime only hands it on.
                raise ObstacleError("the size of a result depends on the data") from None

        if node.expression is not None:
            return size(node.expression)
        if node.dtype is None:
            return None
        shape, strides = list(map(size, node.shape)), list(map(size, node.strides))
        if len(strides) != len(shape):
            return torch.empty(shape, dtype=node.dtype, device=_META)  # for a sparse one
        return torch.empty_strided(shape, strides, dtype=node.dtype, device=_META)

    def _is_returned(self, node: Node) -> bool:
        pairs = zip(self._joint.forward_outputs, self._joint.output_places, strict=False)
        return any(index == node.index and place is not None for index, place in pairs)


def _without_memory(arg: Tensor) -> Tensor:
    leaf = torch.empty_strided(arg.shape, arg.stride(), dtype=arg.dtype, device=_META)
    with torch.enable_grad():
        leaf.requires_grad_(arg.requires_grad)
        return leaf if arg.is_leaf else writable_alias(leaf)


def record_runtime(trace: Trace, run_with: Callable[..., Any]) -> RecordedRuntime:
    recorder = _Recorder(trace.joint)
    made = {id(arg): _without_memory(arg) for arg in trace.args if isinstance(arg, Tensor)}
    args = recorder.note("arguments", (), {}, [made.get(id(arg), arg) for arg in trace.args])
    with trace.modes(), saving(parks=False), in_this_thread(recorder), run_with(recorder) as run:
        side = run_side(run, args, wide=False)
        outputs = {
            place: one
            for place, one in enumerate(side.outputs)
            if isinstance(one, Tensor) and is_inexact(one.dtype)
        }
        results = {("output", place): recorder.refer(one) for place, one in outputs.items()}
        tangents = {
            place: recorder.tangent(place, one)
            for place, one in outputs.items()
            if trace.differentiates and one.requires_grad
        }
        for place, one in gradients_of(side, tangents).items() if trace.differentiates else ():
            results["gradient", place] = recorder.refer(one)
    return RecordedRuntime(recorder.steps, results)
