"""Judges the second derivatives of the kept calls in one pass with `create_graph=True`.

The calls that such a pass makes are judged one by one in the next. That cannot show a saved value
which backward takes for a constant, although it depends on the inputs.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from gradsan.core.operators import operator_cause
from gradsan.pytorch.checks.facts import Judged
from gradsan.pytorch.graph.sites import site_of_line
from gradsan.pytorch.internals.autograd import running_node
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import operators, training
from gradsan.pytorch.internals.hooks.frames import Undo
from gradsan.pytorch.internals.hooks.nodes import on_gradients
from gradsan.pytorch.internals.tensors import is_batched
from gradsan.pytorch.operators.carrying import Carrier
from gradsan.pytorch.operators.functions.tapes import TapedCall
from gradsan.pytorch.operators.hearing import Attempt, Heard
from gradsan.pytorch.operators.judging import working_on
from gradsan.pytorch.operators.links import Case, has_a_parameter
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.operators.second_order.calls import Backward, TapedBackward, is_attached
from gradsan.pytorch.operators.second_order.findings import Finding, Waiting
from gradsan.pytorch.operators.second_order.uses import nodes_of
from gradsan.pytorch.operators.second_order.verdict import judge
from gradsan.pytorch.operators.verdict import Outcome
from gradsan.pytorch.tensors.room import within_room

# The backward of these costly ones is only further products, which the next pass judges.
_PRODUCTS = {"mul", "mm", "bmm", "addmm", "baddbmm", "convolution", "embedding"}
_AGAINST = "the slope of backward, at the call itself"


@dataclasses.dataclass(eq=False)
class _Trial:
    heard: Heard
    forward: OperatorCall | TapedCall
    edges: dict[int, Any]  # as a node's `next_functions`, and then those of the attached tangents
    case: Case  # apart from forward's, whose verdict an obstacle here must leave alone
    backward: Backward | None = None
    slots: list[int] = dataclasses.field(default_factory=list)  # whose gradients the pass needs
    nodes: set[Any] = dataclasses.field(default_factory=set)  # of those gradients

    def begin(self, tangents: dict[int, Tensor]) -> Backward:
        call = self.forward
        backward = (
            TapedBackward(call, tangents, self._origins(call))
            if isinstance(call, TapedCall)
            else Backward(call, tangents)
        )
        for place, tangent in {backward.tangent_places[k]: v for k, v in tangents.items()}.items():
            if is_attached(tangent):
                slot = len(self.edges)
                backward.edges[slot], self.edges[slot] = place, get_gradient_edge(tangent)[:2]
        return backward

    def _origins(self, call: TapedCall) -> dict[Any, int]:
        """The numbers of its arguments and its outputs, by their edges."""
        outputs = {(running_node(), place): one for place, one in call.output_numbers.items()}
        return outputs | {self.edges[slot]: place for slot, place in call.edges.items()}


def _needs_judging(call: OperatorCall) -> bool:
    return call.has_slopes and not call.is_linear and call.kind not in _PRODUCTS


class SecondOrder:
    """`attempt` runs a piece of work. `is_weight` says whether a leaf is trained."""

    def __init__(
        self,
        started: training.Pass,
        attempt: Attempt,
        waiting: Waiting,
        name_of: Callable[[Tensor], str],
        is_weight: Callable[[Tensor], bool],
        step: int,
    ) -> None:
        self._started, self._attempt, self._waiting = started, attempt, waiting
        self._name_of, self._is_weight, self._step = name_of, is_weight, step
        self._taping: dict[Any, _Trial] = {}  # by node
        self._trials: list[_Trial] = []
        self.suspects: list[Heard] = []  # the calls that have a finding
        self.skipped: list[
            Heard
        ] = []  # and those whose tangents could not be read, or have overflowed

    def follow(self, heard: Heard, node: Any) -> Undo:
        call = heard.call
        if isinstance(call, OperatorCall) and not _needs_judging(call):
            return lambda: None
        assert isinstance(call, OperatorCall | TapedCall)
        case = Case(call.name, turn=heard.case.turn)
        trial = _Trial(heard, call, dict(enumerate(node.next_functions)), case)
        return on_gradients(
            node,
            functools.partial(self._on_tangents, trial),
            functools.partial(self._on_gradients, trial),
        )

    def listen(self) -> Undo:
        """To the backward of each Function that is followed."""
        return operators.overhear(self._on_operator)

    def applying(self) -> None:
        """A Function that a backward calls brings its own derivative. The next pass judges that."""
        if trial := self._taping.pop(running_node(), None):
            trial.backward = None

    def _work(self, trial: _Trial, work: Callable[..., Any], *given: Any) -> Any:
        """If that fails, the trial is given up."""
        result = trial.backward and self._attempt(trial.case, lambda: work(*given) or True)
        trial.backward = trial.backward if result else None
        return result

    def _on_tangents(self, trial: _Trial, tangents: Sequence[Any]) -> None:
        call = trial.forward
        given = {k: tangents[slot] for slot, k in call.slots.items() if tangents[slot] is not None}
        is_needless = trial.heard.is_spare and trial.heard.case.is_settled and not call.is_right
        if any(map(is_batched, tangents)):
            self.skipped.append(trial.heard)
        elif given and not is_needless:
            trial.backward = self._attempt(trial.case, functools.partial(trial.begin, given))
        if isinstance(trial.backward, TapedBackward):
            self._taping[running_node()] = trial

    def _on_operator(self, op: Any, args: Any, kwargs: Any) -> Callable[[Any], None] | None:
        trial = self._taping.get(running_node()) if self._taping else None
        if trial is None or not isinstance(backward := trial.backward, TapedBackward):
            return None
        backward.tape.records = torch.is_grad_enabled()
        after = self._work(trial, backward.tape.before, op, args, kwargs)
        return functools.partial(self._work, trial, after) if after else None

    def _on_gradients(self, trial: _Trial, given: Sequence[Any] | None) -> None:
        self._taping.pop(running_node(), None)
        if given is not None and self._work(trial, self._end, trial, given) and trial.slots:
            self._trials.append(trial)

    def _end(self, trial: _Trial, given: Sequence[Any]) -> None:
        call, backward = trial.forward, trial.backward
        assert backward is not None
        slots = (slot for slot in call.edges if isinstance(given[slot], Tensor))
        trial.slots = [slot for slot in slots if trial.edges[slot][0] in self._started.needed]
        trial.nodes = nodes_of([given[slot] for slot in trial.slots]) - {None}
        backward.end([(call.edges[slot], given[slot]) for slot in trial.slots])

    @without_function_modes
    def _has_stand_ins(self) -> bool:
        """`jvp` gives zeros as tangents, and then differentiates for them."""
        tangents = [one for one in self._started.tangents if isinstance(one, Tensor)]
        return True in [one.is_leaf and one.requires_grad for one in tangents]

    def finish(self, results: Sequence[Any]) -> None:
        """Once the pass has ended, and its first derivatives are judged."""
        trials, self._trials = self._trials, []
        for trial in trials:
            assert trial.backward is not None
            if trial.heard.has_overflowed:
                self.skipped.append(trial.heard)
            elif trial.heard.is_blank and self._has_stand_ins():
                trial.backward.has_stand_ins, trial.heard.is_blank = True, False
            if trial.forward.is_right or trial.backward.has_stand_ins:
                self._attempt(trial.case, functools.partial(self._judge, trial, results))

    def _judge(self, trial: _Trial, results: Sequence[Any]) -> None:
        backward = trial.backward
        assert backward is not None
        with working_on(backward):
            outcome = within_room(backward.device, functools.partial(judge, backward))
        if outcome and (finding := self._finding(trial, outcome)):
            self.suspects.append(trial.heard)
            nodes = trial.nodes | nodes_of(self._gradients_beyond(trial, results))
            if backward.has_stand_ins and set(outcome.wrong) & set(backward.given_tangents):
                nodes.add(None)  # The pass for the stand-ins may find no way to them.
            self._waiting.add(finding, nodes)

    @without_function_modes
    def _gradients_beyond(self, trial: _Trial, results: Sequence[Any]) -> list[Tensor | None]:
        """Those that the pass has given by way of this call."""
        beyond = training.nodes_from([trial.edges[slot][0] for slot in trial.slots])
        asked = self._started.inputs
        if self._started.accumulates:
            ends = asked or training.leaves_among(beyond)
            return [
                one.grad
                for one in ends
                if isinstance(one, Tensor) and self._started.node_of(one) in beyond
            ]
        return [
            one
            for end, one in zip(asked, results, strict=True)
            if self._started.node_of(end) in beyond
        ]

    def _finding(self, trial: _Trial, outcome: Outcome) -> Finding | None:
        call, backward = trial.forward, trial.backward
        assert backward is not None
        carrier = Carrier(backward, lambda slot: [trial.edges[slot]], outcome, lambda _: False)
        comparison = carrier.conclude(self._name_of)
        if not comparison.judge().is_wrong:
            return None
        tangents = backward.given_tangents
        names = ("grad_output" if k in tangents else call.input_name(k) for k in outcome.wrong)
        words = {"input": " and ".join(dict.fromkeys(names)), "call": call.describe()}
        if isinstance(call, TapedCall):
            check, cause = "kernel", call.kernel.cause("wrong-second-derivative", **words)
        else:
            site, words["operator"] = site_of_line(trial.heard.line), call.name
            check, cause = "operator", operator_cause("operator-second-derivative", site, words)
        fact = Judged(comparison, self._step, dict(cause), lenient=True, against=_AGAINST)
        # Beside parameters, a leaf that is not trained is an input, whose gradient nothing reads.
        has_weights = has_a_parameter(training.leaves_among(self._started.nodes))
        harms = not has_weights or any(map(self._is_weight, carrier.leaves))
        return Finding(check, fact, set(map(id, carrier.leaves)), harms)
