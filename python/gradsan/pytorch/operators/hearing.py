"""Sorts the calls of a forward pass into cases, and keeps one of each for its backward pass."""

import collections
import dataclasses
import functools
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.core.judge import CoverageStatus
from gradsan.core.operators import Round, Rounds, Turn
from gradsan.pytorch.graph.sites import Line, is_library_file, users_line
from gradsan.pytorch.internals.autograd import (
    latest_sequence_number,
    running_node,
    sequence_number_of,
)
from gradsan.pytorch.internals.hooks import operators
from gradsan.pytorch.internals.hooks.collectives import Listener
from gradsan.pytorch.internals.hooks.groups import is_distributed
from gradsan.pytorch.internals.hooks.nodes import number_of_wrapper, opaque_kind, serves_autograd
from gradsan.pytorch.internals.operators import formals
from gradsan.pytorch.internals.tensors import base_of
from gradsan.pytorch.kernels.communication import refuse_groups
from gradsan.pytorch.kernels.kernel import Kernel
from gradsan.pytorch.operators.arguments import listed
from gradsan.pytorch.operators.attention import AttentionCall, is_fused_attention
from gradsan.pytorch.operators.calls import KeptCall
from gradsan.pytorch.operators.functions.tapes import TapedCall
from gradsan.pytorch.operators.libraries.call import LibraryCall
from gradsan.pytorch.operators.links import UNMEASURED, Case
from gradsan.pytorch.operators.operator_call import OperatorCall

# Runs a piece of work for a case, and gives its result or None.
Attempt = Callable[[Case, Callable[[], Any]], Any]

_KEY = "gradsan"  # in a node's metadata, which lives as long as the node
_PLACES = {"index", "start", "end", "storage_offset"}  # These make no other case.
_FREE_SHAPES = 64  # of one operator at one line. Further ones wait until the time pays for them
_MOST_CASES = 1 << 14
# So many small calls of one case are kept, since not each has a backward pass.
_SPARES, _SMALL_ELEMENTS = 4, 1 << 14
_SMALL_NUMBER = 64  # A larger one may be a seed or a count.


@dataclasses.dataclass
class Heard:
    case: Case
    call: KeptCall | None = None
    line: Line | None = None
    is_spare: bool = False  # It is judged only if no other call has settled its case.
    is_wanted: bool = False  # by a pass that will differentiate it twice, perhaps after another
    is_blank: bool = False  # In its latest pass, its tangents were all 0.
    has_overflowed: bool = False  # in that pass
    listener: Listener | None = None  # of a Function, in a distributed job
    spot: Any = None  # its place, and how many calls were made there before, since counting began


def likeness(item: Any) -> Any:
    if isinstance(item, Tensor):
        is_plain = item.layout == torch.strided and not item.is_nested
        place = is_plain and (item.shape, item.stride())
        return type(item), item.dtype, item.device, item.requires_grad, place
    if isinstance(item, tuple | list):
        return tuple(map(likeness, item[:_SMALL_NUMBER]))
    if isinstance(item, float):
        return item == 0
    is_small = isinstance(item, int) and abs(item) <= _SMALL_NUMBER
    return item if is_small or isinstance(item, str | torch.dtype | None) else type(item)


@functools.cache
def _telling_places(op: Any) -> list[int]:
    is_view = op.is_view
    return [k for k, one in enumerate(formals(op)) if not (is_view and one.name in _PLACES)]


@functools.cache
def _is_passed_over(file: str) -> bool:
    return is_library_file(file) or bool(re.search(r"[/\\]gradsan[/\\](pytorch|base)[/\\]", file))


def calling_place() -> Any:
    """The innermost line outside PyTorch."""
    frame: Any = sys._getframe(1)
    while frame is not None and _is_passed_over(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and (frame.f_code.co_filename, frame.f_lineno)


class Hearing:
    """`wants` says whether a call is to be kept in any case."""

    def __init__(self, attempt: Attempt, rounds: Rounds, wants: Callable[[Heard], bool]) -> None:
        self._attempt, self._rounds, self._wants = attempt, rounds, wants
        self._cases: dict[Any, dict[Any, Case]] = {}  # by operator and line, then by likeness
        self._count = self._step = 0
        # The cases at each line, in the order of their first calls: in this step, and in the last.
        self._met: dict[Any, list[Case]] = {}
        self._last_met: dict[Any, list[Case]] = {}
        self._called: list[Case] = []  # since the last pass
        self._counts = collections.Counter[Any]()  # of calls, by place
        self._functions = weakref.WeakKeyDictionary[Any, Heard]()
        self._wrappers: dict[int, Any] = {}  # a Function's node, weakly, by its wrapper's number
        self._unheard: dict[str, Case] = {}
        self.is_taping = False

    def new_step(self) -> None:
        if self._met:
            self._step, self._last_met, self._met = self._step + 1, self._met, {}
            self.count_anew()
            if self._count > _MOST_CASES:
                self._cases, self._count = {}, 0

    def count_anew(self) -> None:
        """Once a loss is done with, since one step may have many that are alike."""
        self._counts.clear()

    def after_pass(self) -> None:
        called, self._called = self._called, []
        for case in called:
            case.chosen = 0 if case.is_settled else (case.chosen + 1) % max(case.calls, 1)
            case.calls = 0
        self._wrappers = {k: one for k, one in list(self._wrappers.items()) if one() is not None}

    def _case_of(self, name: str, place: Any, kind: Any, *, is_kernel: bool = False) -> Case:
        alike, met = self._cases.setdefault(place, {}), self._met.setdefault(place, [])
        if kind in alike:
            case = alike[kind]
        elif len(alike) >= _FREE_SHAPES and not self._rounds.can_afford():
            case = next(reversed(alike.values()))
        else:
            case = alike[kind] = Case(name, is_kernel=is_kernel)
            self._count += 1
            # A job whose shapes keep changing would otherwise have all its calls in each slice.
            for former in self._last_met.get(place, [])[: len(met) + 1][-1:]:
                case.turn = Turn(former.turn.ticket, former.turn.seconds)
        if case.step != self._step:
            met.append(case)
            self._take_turn(case)
        return case

    def _hear(self, name: str, place: Any, kind: Any, *, is_kernel: bool = False) -> Heard:
        count = self._counts[place]
        self._counts[place] += 1
        return Heard(self._case_of(name, place, kind, is_kernel=is_kernel), spot=(place, count))

    def _take_turn(self, case: Case) -> None:
        case.step, case.waits = self._step, not self._rounds.admits(case.turn)
        if self._rounds.kind != Round.NONE and not case.waits:
            case.is_settled, case.failures, case.error = False, 0, UNMEASURED
        if not (case.is_settled or case.waits):
            case.turn.seconds = 0

    def _keeps(self, heard: Heard, args: Sequence[Any]) -> bool:
        case, heard.is_wanted = heard.case, self._wants(heard)
        if not case.is_open:
            heard.is_spare = True
            return heard.is_wanted
        self._called += [case] * (not case.calls)
        case.calls += 1
        if case.calls - 1 == case.chosen and len(case.kept) < _SPARES:
            return True
        heard.is_spare = True
        elements = sum(one.numel() for one in listed(list(args)) if isinstance(one, Tensor))
        return heard.is_wanted or (elements <= _SMALL_ELEMENTS and len(case.kept) < _SPARES - 1)

    def operating(
        self, op: Any, args: Any, kwargs: Any, *, is_trusted: bool
    ) -> Callable[[Any], None]:
        telling = [args[k] for k in _telling_places(op) if k < len(args)]
        kind = likeness(telling), likeness([*kwargs.values()])
        heard = self._hear(op.name().partition(".")[0], (op, calling_place()), kind)
        case = heard.case
        if is_trusted:
            case.obstacle = "it is trusted"
        if self._keeps(heard, args):
            keep = AttentionCall if is_fused_attention(op) else OperatorCall
            heard.call = self._attempt(case, lambda: keep(op, args, kwargs))
            # A call that a backward pass makes belongs to the line of that node's forward.
            within = running_node() and running_node().metadata.get(_KEY)
            heard.line = (within and within.line) or users_line()
        written = args[0] if op.name().partition(".")[0].endswith("_") else None
        return functools.partial(self._after_operator, heard, written, latest_sequence_number())

    def _after_operator(self, heard: Heard, written: Any, number: int, results: Any) -> None:
        outputs = listed(results if written is None else written)
        if isinstance(written, Tensor) and (base := base_of(written)) is not None:
            outputs = [base]
        made = (one.grad_fn for one in outputs if isinstance(one, Tensor))
        nodes: list[Any] = [*dict.fromkeys(one for one in made if one is not None)]
        for node in nodes if latest_sequence_number() > number else ():
            own = heard if node is nodes[0] else Heard(heard.case)
            if node.metadata.setdefault(_KEY, own) is heard and (call := heard.call) is not None:
                assert isinstance(call, OperatorCall)
                self._complete(heard, functools.partial(call.complete, results, node))

    def _complete(self, heard: Heard, complete: Callable[[], None]) -> None:
        call, heard.call = heard.call, None
        if call and self._attempt(heard.case, lambda: complete() or True):  # type: ignore[func-returns-value]
            heard.call = call
            heard.case.kept.add(call)

    def library_call(self, call: LibraryCall) -> Heard:
        name, kind = call.forward.name(), likeness([*call.named.values()])
        return Heard(self._case_of(name, (call.backward, call.line), kind), line=call.line)

    def applying(
        self, kernel: Kernel, node: Any, args: Sequence[Any], *, tapes: bool
    ) -> Callable[[Any], None]:
        heard = self._hear(kernel.name, kernel, likeness(args), is_kernel=True)
        self._functions[node] = heard

        def keep() -> TapedCall:
            refuse_groups(args)
            return TapedCall(kernel, args)

        if tapes and self._keeps(heard, args):
            heard.call = self._attempt(heard.case, keep)
            heard.listener = Listener() if is_distributed() else None
        if heard.call:
            self.is_taping = True
            operators.hear_all(functools.partial(self._on_tape, heard))
        if heard.listener:
            heard.listener.start()
        return functools.partial(self._after_function, heard, weakref.ref(node), bool(heard.call))

    def _on_tape(self, heard: Heard, op: Any, args: Any, kwargs: Any) -> Any:
        def attempt(work: Callable[..., Any], *given: Any) -> Any:
            result = heard.call and self._attempt(heard.case, lambda: work(*given) or True)
            heard.call = heard.call if result else None
            return result

        call = heard.call
        after = isinstance(call, TapedCall) and attempt(call.before, op, args, kwargs)
        return functools.partial(attempt, after) if after else None

    def _after_function(self, heard: Heard, node: Any, was_taped: bool, outputs: Any) -> None:
        if was_taped:
            self.is_taping = False
            operators.hear_all(None)
        if heard.listener:
            heard.listener.stop()
            self._attempt(heard.case, heard.listener.require_silence)
        if isinstance(call := heard.call, TapedCall):
            self._complete(heard, functools.partial(call.complete, outputs))
        self._wrappers[number_of_wrapper()] = node

    def heard_of(self, node: Any, kernel: Kernel | None) -> tuple[Any, Heard | None]:
        """The node to hook, and its call. That is None for a node that computes nothing."""
        if node.name().endswith("CopySlices") and _KEY not in node.metadata:
            wrapped = self._wrappers.get(sequence_number_of(node), lambda: None)()
            node = node if wrapped is None else wrapped
        is_function = isinstance(node, torch.autograd.function.BackwardCFunction)
        if is_function and (heard := self._functions.get(node)):
            return node, heard
        if kernel is None and serves_autograd(node):
            return node, None
        if not is_function and (heard := node.metadata.get(_KEY)):
            return node, heard
        name, reason = (kernel.name, None) if kernel else opaque_kind(node)
        case = Case(name, CoverageStatus.UNCHECKED, is_kernel=bool(kernel), obstacle=reason)
        return node, Heard(self._unheard.setdefault(name, case))
