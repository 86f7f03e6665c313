"""Eager mode is the reference of `trace`, but its operators can be wrong too.

So the slope of the graph's forward in float64 is taken beside both sides' gradients. A `detach` or
a surrogate makes them differ from it on purpose, so that counts only if one of the graph's
operators is wrong by itself. Then the slope says whether the captured graphs share its fault.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import Comparison, Label
from gradsan.core.native import Entry
from gradsan.core.operators import operator_cause
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.checks.facts import Fact, Judged, Note
from gradsan.pytorch.checks.sides import run_side
from gradsan.pytorch.graph.sites import Line, site_of_line, traced_line
from gradsan.pytorch.graph.tags import draws, is_attention, is_foreign
from gradsan.pytorch.internals.dispatch import TorchDispatchMode, in_this_thread, with_lazy_views
from gradsan.pytorch.internals.operators import TO_COPY, OpOverload, writes_to_arguments
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.operators.arguments import listed
from gradsan.pytorch.operators.calls import Tensors, as_real
from gradsan.pytorch.operators.hearing import likeness
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.operators.slopes import scale_of
from gradsan.pytorch.operators.verdict import judge, real_point
from gradsan.pytorch.replay.runnable import runnable
from gradsan.pytorch.tensors.room import room_on
from gradsan.pytorch.tensors.snapshots import Snapshot, contents
from gradsan.pytorch.tracing.portable import PortableComparison

Move = Callable[[int, Tensor], Tensor]

_STEP = 2.0**-26
_DIRECTIONS = 4
_MOST_ALONE = 8  # Of more arguments, each gets the error of them all.
_CLEAR = 1e-4  # of the largest gradient
_NEARER = 0.1  # of the other side's error


class Slope(NamedTuple):
    """The errors of both sides, as shares of what they should be."""

    captured: float
    eager: float

    @property
    def sides_with_the_graphs(self) -> bool:
        return self.captured <= _NEARER * self.eager


class GraphSlopes:
    """`run` gives the graph's outputs in float64, from arguments that are moved as it is told."""

    def __init__(
        self, run: Callable[[Move], Sequence[Any]], args: Sequence[Any], tangents: Tensors
    ) -> None:
        self._run, self._args, self._tangents = run, args, tangents

    def _step(self, place: int, seed: int) -> Tensor:
        arg = self._args[place]
        scale = scale_of(arg.to(torch.promote_types(arg.dtype, torch.float32)), moves_zeros=True)
        return scale.mul_(noise_like(scale, 1000 * seed + place))

    def _value(self, steps: Tensors, size: float) -> float:
        outputs = self._run(lambda k, one: one.add(steps[k], alpha=size) if k in steps else one)
        outputs = [one.detach() if isinstance(one, Tensor) else one for one in outputs]
        products = (as_real(outputs[k]) * as_real(one) for k, one in self._tangents.items())
        return sum(float(one.nan_to_num_(0, 0, 0).sum()) for one in products)

    def measure(self, captured: Tensors, eager: dict[int, Tensor | Snapshot], count: int) -> Slope:
        """Along so many directions, of the arguments that have these gradients."""
        squares = [0.0, 0.0, 0.0]
        for seed in range(count):
            steps = {k: self._step(k, seed) for k in captured}
            slope = (self._value(steps, _STEP) - self._value(steps, -_STEP)) / (2 * _STEP)
            sizes = [0.0, 0.0]
            sides: tuple[Any, ...] = captured, eager
            for place, side in enumerate(sides):
                total = 0.0
                for k, step in steps.items():
                    terms = (contents(side[k]).double() * step).nan_to_num_(0, 0, 0)
                    total += float(terms.sum())
                    sizes[place] += float(terms.square_().sum())
                squares[place] += (total - slope) ** 2
            squares[2] += max(*sizes, slope**2)
        return Slope(*(math.sqrt(one / (squares[2] or 1)) for one in squares[:2]))


class Suspect(NamedTuple):
    """An operator that is wrong in eager mode, and the slope for the arguments that it reaches."""

    cause: Entry
    places: dict[int, Slope]  # each with its own
    slope: Slope

    def facts(
        self, labels: Sequence[Label], step: int, comparison: Comparison, keys: Sequence[Any]
    ) -> list[Fact]:
        """`comparison` is that of both sides, whose tensors have these keys. It may be excused."""
        indices = [keys.index(("gradient", place)) for place in self.places]
        if self.slope.sides_with_the_graphs:
            for index in indices:
                comparison.widen(index, Stats(1, distance=math.inf))
            where = f"{self.cause['file']}:{self.cause['line']}"
            return [
                Note(
                    f"Eager mode would be wrong at {where}, but the compiled graph has the slope "
                    f"of its forward. {self.cause['message']}"
                )
            ]
        shared = PortableComparison(dtype_code(torch.float32))
        for place, index in zip(self.places, indices, strict=True):
            own = shared.add(labels[place], torch.float32, comparison.labels[index]["shape"])
            shared.offer(
                own, Stats(1, norm=1, reference_norm=1, distance=self.places[place].captured)
            )
        against = "the slope of the graph's forward"
        is_shared = shared.judge().is_wrong and not comparison.judge().is_wrong
        finding = Judged(shared, step, self.cause, True, against=against, check="operator")
        return [finding] * is_shared


class _Keeping(TorchDispatchMode):
    """Keeps the first of each kind of call that autograd records, as `node` says where it is."""

    def __init__(self) -> None:
        super().__init__()
        self.node: fx.Node | None = None
        self.calls: dict[Any, tuple[OperatorCall, fx.Node, Line | None]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with with_lazy_views():
            results = func(*args, **kwargs)
            is_plain = isinstance(func, OpOverload) and not (is_foreign(func) or is_attention(func))
            if is_plain and not (
                func.is_view or writes_to_arguments(func) or draws(func, args, kwargs)
            ):
                self._keep(func, args, kwargs, results)
        return results

    def _keep(self, op: Any, args: Any, kwargs: Any, results: Any) -> None:
        if self.node is None or op is TO_COPY:
            return
        line = traced_line(self.node)
        key = op, line, likeness(args)
        is_trained = any(
            isinstance(one, Tensor) and one.requires_grad for one in listed(list(args))
        )
        if is_trained and key not in self.calls:
            call = OperatorCall(op, args, kwargs)
            call.complete_unrecorded(results)
            self.calls[key] = call, self.node, line


def _cause_if_wrong(call: OperatorCall, line: Line | None) -> Entry | None:
    leaves = {k: one.requires_grad_(k in call.varied) for k, one in real_point(call).items()}
    with torch.enable_grad():
        outputs = call.itself(call.given(leaves))
    used = {k: one for k, one in enumerate(outputs) if getattr(one, "requires_grad", False)}
    tangents = {k: noise_like(as_real(one), k).double() for k, one in used.items()}
    if not tangents:
        return None
    real = call.gradients(real_point(call), tangents, call.varied, apply=call.itself)
    outcome = judge(call, dict(tangents), dict(real), room_on(call.device))
    if not outcome.wrong:
        return None
    names = " and ".join(map(call.input_name, outcome.wrong))
    words = {"operator": call.name, "input": names, "call": call.describe()}
    return dict(operator_cause(outcome.mechanism, site_of_line(line), words))


def _wrong_operators(
    program: fx.GraphModule, args: Sequence[Any], widening: Callable[[], Any]
) -> Iterator[tuple[fx.Node, Entry]]:
    """From the last one on."""
    keeping = _Keeping()
    tell = functools.partial(setattr, keeping, "node")
    with runnable(program, tell) as run, in_this_thread(keeping), widening():
        run_side(run, args, wide=True)
    for call, node, line in reversed(keeping.calls.values()):
        with contextlib.suppress(ObstacleError, NotImplementedError):
            if cause := _cause_if_wrong(call, line):
                yield node, cause


def _arguments_of(node: fx.Node) -> set[int]:
    """The places of those that it depends on."""
    reached, waiting = {node}, [node]
    while waiting:
        new = set(waiting.pop().all_input_nodes) - reached
        reached |= new
        waiting += new
    return {k for k, one in enumerate(node.graph.find_nodes(op="placeholder")) if one in reached}


def find_wrong_operator(
    program: fx.GraphModule,
    run: Callable[..., Any],
    args: Sequence[Any],
    tangents: Tensors,
    captured: Tensors,
    eager: dict[int, Tensor | Snapshot],
    widening: Callable[[], Any],
) -> Suspect | None:
    """From both sides' gradients. In the context that `widening` gives, `run` is the program in
    float64."""

    def outputs_at(move: Move) -> Sequence[Any]:
        with widening():
            return run_side(run, args, wide=True, move=move).outputs

    captured = {k: one for k, one in captured.items() if one.is_floating_point() and one.numel()}
    slopes = GraphSlopes(outputs_at, args, tangents)
    if not captured or slopes.measure(captured, eager, 1).eager <= _CLEAR:
        return None
    for node, cause in _wrong_operators(program, args, widening):
        if places := sorted(_arguments_of(node) & captured.keys()):
            slope = slopes.measure({k: captured[k] for k in places}, eager, _DIRECTIONS)
            if slope.eager > _CLEAR:
                alone = (
                    slopes.measure({k: captured[k]}, eager, _DIRECTIONS)
                    if 1 < len(places) <= _MOST_ALONE
                    else slope
                    for k in places
                )
                pairs = zip(places, alone, strict=True)
                return Suspect(cause, {k: one for k, one in pairs if one.eager > _CLEAR}, slope)
    return None
