"""The verdict on one kept call, from the gradients that it really gave."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.judge import Comparison, Floor, Label
from gradsan.core.memory import Room
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.kernels.slopes import noise_like
from gradsan.pytorch.operators.attention import AttentionCall
from gradsan.pytorch.operators.calls import Kept, KeptCall, Tensors
from gradsan.pytorch.operators.functions.surrogates import Surrogates
from gradsan.pytorch.operators.functions.tapes import TapedCall
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.operators.pieces import Differentiate, Pieces, fetch, ways_to_evaluate
from gradsan.pytorch.operators.rounding import Inside
from gradsan.pytorch.operators.slopes import Slopes, typical_size
from gradsan.pytorch.tensors.copies import duplicate, jittered
from gradsan.pytorch.tensors.snapshots import Snapshot
from gradsan.pytorch.tensors.stats import stats_of

_OFF_A_KINK = 1e-9  # of an input's typical size
_SAME_CHOICE = 1e-9
# A gradient below the first, as a share of the tangents, is a true 0 if it changes by the second
# when the inputs move by the third.
_RESIDUE, _UNSTABLE, _MOVE = 1e-6, 0.25, 2.0**-40
_MOVES = 3
# Float64 cannot vouch for less than its rounding of a tangent. But one above this norm may have
# come from the logarithm of a tiny output, and so make up for it.
_USUAL_TANGENT = 1e4
_INSIDE_A_KERNEL = torch.finfo(torch.float32).eps  # what one of its steps may lose
_CANCELLED = 0.01  # of a gradient, if such losses move it so far


@dataclasses.dataclass
class Outcome:
    """`comparison` has a tensor for each of `places`, which are the inputs'."""

    comparison: Comparison
    places: list[int]
    mechanism: str = "operator-kernel"
    exact: Tensors = dataclasses.field(default_factory=dict)  # if the right gradients are known
    excuse: str | None = None  # if a Function's wrong gradients are deliberate

    @property
    def wrong(self) -> list[int]:
        self.comparison.judge()
        pairs = zip(self.places, self.comparison.verdicts, strict=True)
        return [place for place, verdict in pairs if verdict.is_wrong]

    def figures(self, place: int) -> tuple[float, float]:
        """Its error and its floor."""
        index = self.places.index(place)
        return self.comparison.error(index), self.comparison.floor(index)


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Around an experiment that PyTorch may refuse."""
    try:
        yield
    except (OutOfTimeError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, IndexError, ValueError, TypeError):
        return


def _new_comparison(call: KeptCall, places: list[int]) -> Comparison:
    comparison = Comparison(dtype_code(call.precision), floor=Floor.SIMULATED)
    for place in places:
        kept = call.inputs[place]
        comparison.add(Label(str(place), "gradient"), kept.dtype, kept.shape)
    return comparison


def _against(value: Tensor, reference: Tensor) -> Stats:
    """Where neither is finite, the operator has no derivative. A mask may yet take that out."""
    value = value.to(reference.device)
    stats = stats_of(value, reference)
    if (stats.nan or stats.inf) and (stats.reference_nan or stats.reference_inf):
        has_none = ~reference.isfinite()
        stats = stats_of(value.masked_fill(has_none, 0), reference.masked_fill(has_none, 0))
    return stats


class _Trial:
    def __init__(self, pieces: Pieces, real: Tensors) -> None:
        self._pieces, self._call, self._real = pieces, pieces.call, real
        self._places = list(pieces.wanted)
        self._plain = functools.partial(self._call.gradients, wanted=self._places)
        self._exact = pieces.gradients(self._plain)
        self._floors: list[list[Stats]] = []

    def _outcome(self, gradients: Tensors) -> Outcome:
        comparison = _new_comparison(self._call, self._places)
        for index, place in enumerate(self._places):
            comparison.offer(index, _against(gradients[place], self._exact[place]))
            for floor in self._floors:
                comparison.widen(index, floor[index])
        comparison.judge()
        return Outcome(comparison, self._places, exact=self._exact)

    def _add_floor(self, differentiate: Differentiate) -> None:
        with unless_refused():
            other = self._pieces.gradients(differentiate)
            self._floors.append([_against(other[k], self._exact[k]) for k in self._places])

    def _rounded_inside(self, point: Tensors, tangents: Tensors) -> Tensors:
        """The inputs are exact as they are given, so they move only as a kernel's own arithmetic
        rounds them. A tangent has just been rounded, and one more rounding does no new harm."""
        size = self._call.inner_rounding
        point = point | {k: jittered(point[k], size, 0.0) for k in self._places}
        point |= {k: point[k] + size * noise_like(point[k], k) for k in self._call.coordinates}
        size = max(size, torch.finfo(self._call.precision).eps / 2)
        tangents = {
            k: one * (1 + size * noise_like(one, k).double()) for k, one in tangents.items()
        }
        return self._plain(point, tangents)

    @functools.cached_property
    def _cancellation(self) -> list[Stats]:
        """What float32 may leave of terms that cancel inside the kernel. That is measured against
        the same steps without noise, since a decomposition can be wrong too."""

        def stepwise(share: float, point: Tensors, tangents: Tensors) -> Tensors:
            with in_this_thread(Inside(share)):
                return self._plain(point, tangents)

        with unless_refused():
            noisy, exact = (
                self._pieces.gradients(functools.partial(stepwise, share))
                for share in (_INSIDE_A_KERNEL, 0.0)
            )
            found = (_against(noisy[k], exact[k]) for k in self._places)
            return [Stats() if one.nonfinite_mismatches else one for one in found]
        return [Stats() for _ in self._places]

    def _off_kinks(self, side: float, point: Tensors, tangents: Tensors) -> Tensors:
        steps = {k: side * typical_size(point[k]) * noise_like(point[k], k) for k in self._places}
        return self._plain(point | {k: point[k] + step for k, step in steps.items()}, tangents)

    def _moved(self, seed: int, point: Tensors, tangents: Tensors) -> Tensors:
        moved = {
            k: one + _MOVE * one * noise_like(one, seed + k)
            for k, one in point.items()
            if one.is_floating_point() and one.layout == torch.strided and 0 not in one.stride()
        }
        return self._plain(point | moved, tangents)

    @functools.cached_property
    def _largest_tangent(self) -> float:
        tangents = self._pieces.piece(self._pieces.parts[0])[1].values()
        return max(float(torch.linalg.vector_norm(one.to_dense())) for one in tangents)

    @functools.cached_property
    def _residues(self) -> dict[int, float]:
        """The norm of each gradient that is only what rounding has left of terms that cancel. A
        kernel's own is as many times larger as its arithmetic is coarser."""
        sizes = {k: float(torch.linalg.vector_norm(self._exact[k])) for k in self._places}
        largest = self._largest_tangent
        changes = {k: 0.0 for k, size in sizes.items() if size <= _RESIDUE * largest}
        for seed in range(_MOVES) if changes else ():
            with unless_refused():
                other = self._pieces.gradients(functools.partial(self._moved, seed))
                for k, change in changes.items():
                    changes[k] = max(change, _against(other[k], self._exact[k]).distance)
        unstable = (k for k, change in changes.items() if change > _UNSTABLE * sizes[k])
        return {k: max(changes[k], sizes[k]) for k in unstable if changes[k] <= _RESIDUE * largest}

    def against_float64(self) -> Outcome:
        outcome = self._outcome(self._real)
        if outcome.comparison.is_clear:
            return outcome
        dtype = min(self._call.dtypes, key=lambda one: -torch.finfo(one).eps)
        self._add_floor(functools.partial(self._plain, rounding=dtype))
        self._add_floor(self._rounded_inside)
        stored = (self._exact[k].to(self._real[k].dtype) for k in self._places)  # may underflow
        self._floors.append([*map(_against, stored, map(self._exact.__getitem__, self._places))])
        if not isinstance(self._call, OperatorCall):
            # A hand-written backward may choose another of the slopes at a kink.
            for side in (_OFF_A_KINK, -_OFF_A_KINK):
                self._add_floor(functools.partial(self._off_kinks, side))
        outcome = self._outcome(self._real)
        if outcome.wrong and dtype != torch.float64:
            self._floors.append(self._cancellation)
            least = torch.finfo(torch.float64).eps * min(_USUAL_TANGENT, self._largest_tangent)
            self._floors.append([Stats(1, distance=least) for _ in self._places])
            outcome = self._outcome(self._real)
        if outcome.wrong and self._residues:
            growth = self._call.inner_rounding / torch.finfo(torch.float64).eps
            sizes = (growth * self._residues.get(k, 0) for k in self._places)
            self._floors.append([Stats(1, distance=size) for size in sizes])
            outcome = self._outcome(self._real)
        if outcome.wrong and isinstance(self._call, OperatorCall) and not self._pieces.axes:
            for other in self._other_references(self._call):
                for index, place in enumerate(self._places):
                    outcome.comparison.offer(index, _against(self._real[place], other[place]))
        return outcome

    def _other_references(self, call: OperatorCall) -> Iterator[Tensors]:
        """With its thresholds rounded, and with the ties and signs that its own kernel chooses."""
        if isinstance(call, AttentionCall):
            return
        if numbers := call.rounded_numbers():
            rounded = functools.partial(self._plain, apply=functools.partial(call.apply, **numbers))
            for rounding in (None, call.precision):  # of what is compared with them, too
                with unless_refused():
                    yield self._pieces.gradients(functools.partial(rounded, rounding=rounding))

        def with_real_choices(tensors: list[Tensor]) -> list[Any]:
            outputs = call.apply(tensors)
            reals = call.itself(call.given(real_point(call)))
            for one, real in zip(outputs, reals, strict=False):
                is_choice = isinstance(one, Tensor) and (
                    call.has_free_signs or not one.requires_grad
                )
                if is_choice and one.shape == real.shape:
                    one.data.copy_(real)
            return outputs

        with unless_refused():
            point, tangents = self._pieces.piece(slice(None))
            other = self._plain(point, tangents, apply=with_real_choices)
            alike = (_choose_alike(point[k], other[k], self._exact[k]) for k in self._places)
            if call.has_free_signs or all(alike):
                yield other

    def against_slopes(self) -> Outcome | None:
        """On one piece. None if they are clear at once."""
        point, tangents = self._pieces.piece(self._pieces.parts[0])
        claims = self._plain(point, tangents) if self._pieces.axes else self._exact
        slopes = Slopes(self._call, point, tangents, claims)
        if slopes.are_clear():
            return None
        places = self._places
        comparison = slopes.compare(places, self._residues)
        if comparison.judge().is_wrong:
            # Where nearly all cancels, so does the change that a step makes, even in float64.
            pairs = zip(places, self._cancellation, strict=True)
            places = [place for place, left in pairs if left.error < _CANCELLED]
        if places != self._places:
            comparison = slopes.compare(places, self._residues)
        return Outcome(comparison, places, "operator-derivative")

    def excuse(self, call: TapedCall, places: list[int]) -> str | None:
        exact = {place: self._exact[place] for place in places}
        real = {place: self._real[place].to(one) for place, one in exact.items()}
        return Surrogates(call, *self._pieces.piece(slice(None)), real, exact).excuse()

    def mechanism(self, call: OperatorCall) -> str:
        """The first change that makes its own kernel right."""
        tangents = {k: _as_it_was(one) for k, one in self._pieces.tangents.items()}

        def is_cured(change: Callable[[Tensor], Tensor], dtype: torch.dtype | None = None) -> bool:
            with contextlib.suppress(torch.OutOfMemoryError), unless_refused():
                point = {k: change(one) for k, one in real_point(call).items()}
                given = {k: change(one) for k, one in tangents.items()}
                apply = functools.partial(call.itself, dtype=dtype, **call.dropout_free())
                return not self._outcome(self._plain(point, given, apply=apply)).wrong
            return False

        if (call.draws and not call.dropout_free()) or is_cured(lambda one: one):
            return "operator-state"
        if is_cured(Tensor.contiguous):
            return "operator-layout"
        is_narrow = any(one.itemsize < 4 for one in call.dtypes)
        if is_narrow and is_cured(_in_float32, torch.float32):
            return "operator-precision"
        return "operator-kernel"


def _choose_alike(values: Tensor, ours: Tensor, theirs: Tensor) -> bool:
    """Whether two gradients go to equal values."""
    gap = ((ours - theirs) * values).nan_to_num(0, 0, 0).sum().abs()
    return bool(gap <= _SAME_CHOICE * (ours * values).nan_to_num(0, 0, 0).abs().sum())


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def _as_it_was(kept: Tensor | Snapshot) -> Tensor:
    """A copy, with its strides."""
    tensor = kept.exact() if isinstance(kept, Snapshot) else kept
    return tensor.clone() if tensor.layout != torch.strided else duplicate(tensor)


def real_point(call: KeptCall) -> Tensors:
    return {place: _as_it_was(one) for place, one in call.inputs.items()}


def _judge_mask(call: AttentionCall, tangents: Kept, real: Tensors) -> Outcome | None:
    if (evidence := call.mask_evidence(fetch(tangents[0], None), real)) is None:
        return None
    place, stats, floor = evidence
    comparison = _new_comparison(call, [place])
    comparison.offer(0, stats)
    comparison.widen(0, Stats(count=stats.count, distance=floor))
    return Outcome(comparison, [place], "operator-dropout")


def _judge_in(pieces: Pieces, real: Tensors) -> Outcome:
    trial, call = _Trial(pieces, real), pieces.call
    outcome = trial.against_float64()
    if outcome.wrong:
        if isinstance(call, OperatorCall) and not pieces.axes:
            outcome.mechanism = trial.mechanism(call)
        elif isinstance(call, TapedCall) and not pieces.axes:
            outcome.excuse = trial.excuse(call, outcome.wrong)
        return outcome
    slopes = trial.against_slopes() if call.has_slopes else None
    return slopes if slopes and slopes.wrong else outcome


def judge_slopes(pieces: Pieces) -> Outcome | None:
    """Of a call whose real gradients are not known. None if they are clear at once."""
    return _Trial(pieces, {}).against_slopes()


def judge(call: KeptCall, tangents: Kept, gradients: Kept, room: Room) -> Outcome:
    """Raises ObstacleError if the call cannot be made in float64."""
    real = {place: fetch(one, None) for place, one in gradients.items()}
    is_real = True
    if isinstance(call, OperatorCall) and (changes := call.dropout_free()):
        mask = _judge_mask(call, tangents, real) if isinstance(call, AttentionCall) else None
        if mask and mask.wrong:
            return mask
        # The mask cannot be seen, so the kernel is judged by what it gives without one.
        given = {place: _as_it_was(one) for place, one in tangents.items()}
        apply, is_real = functools.partial(call.itself, **changes), False
        real = call.gradients(real_point(call), given, [*real], apply=apply)
    for pieces in ways_to_evaluate(call, tangents, [*real], room):
        if pieces.axes:
            with unless_refused():
                if not (outcome := _judge_in(pieces, real)).wrong:
                    return outcome
                del outcome
            continue
        try:
            outcome = _judge_in(pieces, real)
        except (OutOfTimeError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, NotImplementedError) as error:
            if "allocate memory" in str(error):
                raise
            said = str(error).strip().splitlines()[0]
            raise ObstacleError(f"it cannot be called in float64: {said}") from None
    return outcome if is_real else dataclasses.replace(outcome, exact={})
