"""Judges the kept calls of one backward pass: as it reaches each or, if memory is short there, once
it has ended and freed its activations."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, SignalError
from gradsan.core.judge import CoverageStatus
from gradsan.core.memory import Room
from gradsan.core.native import Entry
from gradsan.core.operators import operator_cause
from gradsan.pytorch.checks.facts import Finished, Judged, KernelJudged
from gradsan.pytorch.checks.sides import saving
from gradsan.pytorch.graph.sites import site_of_line
from gradsan.pytorch.internals.hooks.frames import Undo
from gradsan.pytorch.internals.hooks.nodes import on_gradients
from gradsan.pytorch.internals.tensors import is_batched, largest_magnitudes
from gradsan.pytorch.kernels.derivative import BY_FORWARD, STAIRCASE
from gradsan.pytorch.kernels.kernel import NOT_ASKED
from gradsan.pytorch.operators.calls import Kept, KeptCall, Tensors, as_real
from gradsan.pytorch.operators.carrying import Carrier
from gradsan.pytorch.operators.export import WrongCall
from gradsan.pytorch.operators.functions.tapes import TapedCall
from gradsan.pytorch.operators.hearing import Attempt, Heard
from gradsan.pytorch.operators.libraries.call import LibraryCall
from gradsan.pytorch.operators.links import Case
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.operators.pieces import fetch, need_of
from gradsan.pytorch.operators.verdict import Outcome, judge
from gradsan.pytorch.tensors.generators import Generators
from gradsan.pytorch.tensors.room import borrowing, room_on, within_room
from gradsan.pytorch.tensors.snapshots import snapshot_all

_LARGE_IN_FLOAT16 = 16.0
_SECONDS_FOR_THE_OPTIONAL = 1.0  # in one pass
_AGAINST = {
    "operator-derivative": "the slope of the operator's forward",
    "operator-dropout": "the operator's forward",
}


@dataclasses.dataclass(eq=False)
class _Trial:
    heard: Heard
    call: KeptCall
    targets: Callable[[int], Sequence[tuple[Any, int]]]  # as for a Carrier
    can_carry: bool = True
    tangents: Kept = dataclasses.field(default_factory=dict)
    gradients: Kept = dataclasses.field(default_factory=dict)
    is_taken: bool = False
    is_optional: bool = False  # It may wait for a later round.
    tells: bool = False  # whether its verdict settles its case


@contextlib.contextmanager
def working_on(call: KeptCall) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(saving(parks=False))
        stack.enter_context(borrowing(call.device))
        if call.draws:
            stack.callback(Generators(call.device).restore)
        yield


def _real_gradients(call: KeptCall, given: Sequence[Any], *, has_all: bool) -> Tensors:
    """Unless the pass `has_all`, none may mean that it was not asked for."""
    sums: Tensors = {}
    for slot, place in call.edges.items():
        if isinstance(one := given[slot], Tensor):
            shape, dtype = call.shapes[place]
            call.dtypes.update([one.dtype] * one.is_floating_point())  # A leaf may ask for another.
            one = as_real(one.detach().to_dense().sum_to_size(shape).to(dtype))
            sums[place] = sums[place] + one if place in sums else one
    for place in set(call.varied) - sums.keys() if has_all else ():
        kept = call.inputs[place]
        sums[place] = torch.zeros((), dtype=kept.dtype, device=kept.device).expand(kept.shape)
    return {place: one for place, one in sums.items() if one.numel()}


def _overflows(gradients: Tensors, largest_tangent: float) -> bool:
    """As a gradient scaler means them to now and then, whichever sum on the way does so first."""
    halves = [one for one in gradients.values() if one.dtype == torch.float16]
    is_scaled = largest_tangent > _LARGE_IN_FLOAT16
    return is_scaled and bool(halves) and not largest_magnitudes(halves).isfinite().all()


class Judging:
    """`attempt` runs a piece of work, and `enter` is the dispatcher's."""

    def __init__(
        self,
        attempt: Attempt,
        enter: Callable[..., None],
        name_of: Callable[[Tensor], str],
        step: int,
        creates_graph: bool,
    ) -> None:
        self._creates_graph = creates_graph
        self._attempt, self._enter, self._name_of, self._step = attempt, enter, name_of, step
        self._parked: list[_Trial] = []
        self._carriers: list[tuple[Case, Carrier, Entry, str, WrongCall | None]] = []
        self.has_judged = self.has_met_zeros = self.has_met_overflow = False

    def follow(self, heard: Heard, node: Any, *, has_all: bool) -> Undo:
        assert heard.call is not None
        edges = node.next_functions
        trial = _Trial(heard, heard.call, lambda slot: [edges[slot]])
        return on_gradients(
            node,
            functools.partial(self._on_tangents, trial),
            functools.partial(self._on_gradients, trial, has_all),
        )

    def on_library_call(self, heard: Heard, call: LibraryCall) -> None:
        """It waits for the end of the pass, since a CUDA graph's memory pool may be in force."""
        if kept := self._attempt(heard.case, call.keep):
            heard.call, reaches = kept.call, call.reaches
            trial = _Trial(
                heard, kept.call, lambda slot: [(one, 0) for one in reaches(slot)], False
            )
            trial.is_optional = call.is_optional
            self._on_tangents(trial, [kept.tangent])
            self._on_gradients(trial, False, kept.gradients)

    def _on_tangents(self, trial: _Trial, tangents: Sequence[Any]) -> None:
        call, is_taped = trial.call, isinstance(trial.call, TapedCall)

        def take() -> None:
            used = {k: one for k, one in enumerate(tangents) if isinstance(one, Tensor)}
            if any(one.any() for k, one in used.items() if k not in call.slots):
                raise ObstacleError(
                    NOT_ASKED if is_taped else "its results could not be told apart"
                )
            real = {call.slots[k]: as_real(used[k].detach()) for k in used if k in call.slots}
            # A hand-written backward may write to what it is given.
            trial.tangents = snapshot_all(real) if is_taped else dict(real)

        is_needless = trial.heard.is_spare and trial.heard.case.is_settled
        if not is_needless and not any(map(is_batched, tangents)):
            trial.is_taken = True
            self._attempt(trial.heard.case, take)
        if trial.heard.listener:
            trial.heard.listener.start()

    def _on_gradients(self, trial: _Trial, has_all: bool, given: Sequence[Any] | None) -> None:
        case = trial.heard.case
        if listener := trial.heard.listener:
            listener.stop()
            self._attempt(case, listener.require_silence)
        if given is not None and trial.tangents and not case.obstacle:
            self._attempt(case, lambda: self._take(trial, given, has_all))
        elif given is not None and trial.is_taken and not (case.obstacle or case.failures):
            case.status, self.has_met_zeros = CoverageStatus.JUDGED, True
        if trial not in self._parked:
            trial.tangents, trial.gradients = {}, {}

    def _take(self, trial: _Trial, given: Sequence[Any], has_all: bool) -> None:
        call, case = trial.call, trial.heard.case
        gradients = _real_gradients(call, given, has_all=has_all)
        tangents = {k: fetch(one, None).to_dense() for k, one in trial.tangents.items()}
        wide = (one.float() if one.itemsize == 1 else one for one in tangents.values())
        sizes = [float(largest_magnitudes([one])) for one in wide if one.numel()]
        largest = max(sizes, default=0)
        is_finite = largest < float("inf") and not _overflows(gradients, largest)
        self.has_met_zeros |= largest == 0
        self.has_met_overflow |= not is_finite
        varied = [place for place in call.varied if call.shapes[place][0].numel()]
        trial.heard.is_blank, trial.heard.has_overflowed = largest == 0, not is_finite
        trial.tells = largest > 0 and is_finite and len(gradients) == len(varied)
        if self._creates_graph and isinstance(call, TapedCall):
            # The next pass may come back through an output that its backward has used.
            trial.tells &= sum(map(bool, sizes)) == len(call.slots)
        trial.gradients = dict(gradients)
        is_undone = isinstance(call, OperatorCall) and call.is_undone_by_itself(tangents, gradients)
        if is_undone or not gradients:
            self._settle(trial, 0.0, 0.0)
        elif largest < float("inf") and not is_finite:
            case.status = case.status if case.error >= 0 else CoverageStatus.OVERFLOW
        elif case.error >= 0 and not (largest > 0 and is_finite):
            return
        elif trial.can_carry and (
            call.device.type == "cpu" or need_of(call) <= room_on(call.device).budget
        ):
            self._judge(trial, is_in_the_pass=True)
        elif trial.tells or case not in [one.heard.case for one in self._parked]:
            kept = {k: one for k, one in trial.tangents.items() if isinstance(one, Tensor)}
            trial.tangents |= snapshot_all(kept)
            trial.gradients, case.is_settled = snapshot_all(gradients), trial.tells
            self._parked.append(trial)

    def _settle(self, trial: _Trial, error: float, floor: float) -> None:
        case, self.has_judged = trial.heard.case, True
        case.status, case.is_settled = CoverageStatus.JUDGED, case.is_settled or trial.tells
        case.error, case.floor, case.precision = error, floor, trial.call.precision
        if case.has_failed:
            case.has_failed = False
            self._enter("operator", [Finished(case.name, str(id(case)))])
        if trial.tells and (self._creates_graph or not trial.heard.is_wanted):
            trial.heard.call = None

    def _judge(self, trial: _Trial, *, is_in_the_pass: bool) -> None:
        def work(room: Room) -> None:
            call = trial.call
            try:
                outcome = judge(call, trial.tangents, trial.gradients, room)
            except ObstacleError as error:
                if isinstance(error, SignalError) or not isinstance(call, TapedCall):
                    raise
                if call.may_miss_a_term or not (call.has_stairs or call.narrows):
                    raise ObstacleError(NOT_ASKED) from None
                self._excuse(trial, STAIRCASE)
                return
            self._conclude(trial, outcome, is_in_the_pass)

        with working_on(trial.call):
            within_room(trial.call.device, work)

    def _excuse(self, trial: _Trial, excuse: str) -> None:
        self._enter("kernel", [KernelJudged(trial.call.name, excuse=excuse)])
        self._settle(trial, 0.0, 0.0)

    def _conclude(self, trial: _Trial, outcome: Outcome, is_in_the_pass: bool) -> None:
        call, wrong = trial.call, outcome.wrong
        real = {place: fetch(trial.gradients[place], None) for place in wrong}
        if isinstance(call, TapedCall):
            if outcome.excuse:
                self._excuse(trial, outcome.excuse)
                return
            labels = [call.kernel.label(call.input_name(place)) for place in outcome.places]
            self._enter("kernel", [KernelJudged(call.name, labels)])
        if not wrong:
            call.is_right = True
            figures = (outcome.figures(place) for place in outcome.places)
            # A floor as large as its gradient marks a true 0, whose error says nothing.
            self._settle(trial, *max((one for one in figures if one[1] < 0.25), default=(0.0, 0.0)))
            return
        case = trial.heard.case
        carrier = Carrier(call, trial.targets, outcome, functools.partial(self._carry, call))
        against = _AGAINST.get(outcome.mechanism, "the operator in float64")
        against = BY_FORWARD if isinstance(call, TapedCall) else against
        self._carriers.append(
            (case, carrier, _cause_of(trial, outcome), against, _kept(trial, outcome))
        )
        if is_in_the_pass and outcome.exact:
            carrier.carry(real, outcome.exact)
        self._settle(trial, 0.0, 0.0)

    def _carry(self, call: KeptCall, work: Callable[[], None]) -> bool:
        """Where that fails, the error stays as it was last measured."""

        def attempt() -> bool:
            with contextlib.suppress(RuntimeError, ObstacleError):
                work()
                return True
            return False

        return bool(self._attempt(Case(call.name), attempt))

    def finish(self, *, has_ended: bool) -> None:
        """After the pass, which may have raised."""
        spare = _SECONDS_FOR_THE_OPTIONAL
        while self._parked:
            trial, start = self._parked.pop(), time.perf_counter()
            trial.heard.case.is_settled = False
            if has_ended and (spare > 0 or not trial.is_optional):
                work = functools.partial(self._judge, trial, is_in_the_pass=False)
                self._attempt(trial.heard.case, work)
            elif has_ended:
                trial.heard.case.turn.ticket = 0
            spare -= (time.perf_counter() - start) * trial.is_optional
        carriers, self._carriers = self._carriers, []
        for case, carrier, cause, against, call in carriers:
            comparison = self._attempt(case, functools.partial(carrier.conclude, self._name_of))
            if comparison and comparison.judge().is_wrong:
                finding = Judged(comparison, self._step, cause, lenient=True, against=against)
                self._enter("kernel" if case.is_kernel else "operator", [finding], call)


def _kept(trial: _Trial, outcome: Outcome) -> WrongCall | None:
    if not isinstance(trial.call, OperatorCall):
        return None
    tangents = {place: one for place, one in trial.tangents.items() if isinstance(one, Tensor)}
    exact = {place: one for place, one in outcome.exact.items() if place in outcome.wrong}
    return WrongCall(trial.call, trial.tangents | snapshot_all(tangents), snapshot_all(exact))


def _cause_of(trial: _Trial, outcome: Outcome) -> Entry:
    call = trial.call
    assert isinstance(call, OperatorCall | TapedCall)
    words = {"input": " and ".join(map(call.input_name, outcome.wrong)), "call": call.describe()}
    if isinstance(call, TapedCall):
        return call.kernel.cause("wrong-derivative", **words)
    site = site_of_line(trial.heard.line)
    return dict(operator_cause(outcome.mechanism, site, words | {"operator": call.name}))
