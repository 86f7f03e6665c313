"""Judges one kept call of a kernel, by making it again in several ways."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError, OutOfTimeError
from gradsan.core.judge import KernelStanding, Trial, Verdict
from gradsan.core.slopes import cancellation_floor, kernel_floor
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.checks.facts import Fact, Judged, KernelFate, Note
from gradsan.pytorch.internals.taps.silence import CommunicationError
from gradsan.pytorch.kernels.body import Body, differentiate
from gradsan.pytorch.kernels.calls import KeptCall, Run, Tensors, is_real
from gradsan.pytorch.kernels.slopes import Slopes, nearby, noise_like, rounded_otherwise
from gradsan.pytorch.tensors.sketch import sketch
from gradsan.pytorch.tensors.stats import stats_of

# Forward is the same function if its outputs are this near: called again, and in a wider dtype.
_REPEATS, _SAME_FUNCTION = 0.01, 0.1
# Triton multiplies float32 in TF32 unless it is told otherwise.
_GPU_ROUNDING = 2.0**-11
_ACQUITTING_SHARE = 0.25  # of the error that the body shows
_FACTOR = -2.0  # by which a tangent can be scaled without rounding
_SURROGATE = (
    "The backward of {} is not the derivative of its forward. That is {}, so this is taken for a "
    "deliberate surrogate."
)
_STAIRCASE = "piecewise constant"
_BY_ITSELF = "the kernel's own result"
_BY_FORWARD = "the derivative of the kernel's forward"
_COMPILED = "Dynamo compiles its forward but not its backward, so the two may draw other numbers."


class _Charge(NamedTuple):
    mechanism: str
    trial: Trial
    against: str = _BY_ITSELF


class _Width(NamedTuple):
    """The widest dtype that the kernel takes, or None for its own, and a run in it."""

    dtype: torch.dtype | None
    point: Tensors
    run: Run


def _sized(distance: float) -> Stats:
    return Stats(distance=distance)


def _agree(ours: Tensors, theirs: Tensors, share: float) -> bool:
    if any(ours[place].shape != one.shape for place, one in theirs.items()):
        return False
    found = (stats_of(ours[place], one) for place, one in theirs.items())
    return all(s.distance <= share * s.reference_norm and not s.nonfinite_mismatches for s in found)


def _is_among(tensor: Tensor, outputs: Tensors) -> bool:
    alike = (one for one in outputs.values() if one.numel() == tensor.numel())
    return any(torch.equal(one.flatten(), tensor.flatten().to(one.dtype)) for one in alike)


def _sketches(tensors: Tensors) -> Tensors:
    return {place: sketch(one) for place, one in tensors.items()}


class Probes:
    def __init__(self, call: KeptCall, step: int) -> None:
        self._call, self._kernel, self._step = call, call.kernel, step
        self._point = call.point()
        self._tangents = self._random_tangents(0)
        self._untold: list[int] = []  # the inputs on whose gradients nothing had power
        self._multiples: list[int] = []  # those whose gradients are off by a factor at most
        self._has_stairs = False

    def _random_tangents(self, turn: int) -> Tensors:
        """Each dtype holds them exactly."""
        real = {place: one.get() for place, one in self._call.tangents.items()}
        noises = {k: noise_like(one, 1000 * (turn + 1) + k) for k, one in real.items()}
        return {k: (noises[k] * 32).round_().div_(32).to(one.dtype) for k, one in real.items()}

    @functools.cached_property
    def _run(self) -> Run:
        return self._call.run(self._point, self._tangents)

    # ---- Trials ----

    def _empty_trial(self) -> Trial:
        trial = Trial(dtype_code(self._call.precision))
        for place in self._call.varied:
            tensor = self._point[place]
            trial.add(
                self._kernel.label(self._kernel.input_name(place)), tensor.dtype, tensor.shape
            )
        return trial

    def _trial(
        self, values: Tensors, references: Tensors, *floors: Callable[[], dict[int, float]]
    ) -> Trial:
        """Each of the `floors` is asked only while something looks wrong."""
        trial = self._empty_trial()
        places = {place: k for k, place in enumerate(self._call.varied) if place in values}
        for place, k in places.items():
            stats = stats_of(values[place], references[place])
            trial.offer(k, stats)
            if self._call.device.type != "cpu" and self._call.precision != torch.float64:
                trial.widen(k, _sized(_GPU_ROUNDING * stats.reference_norm))
        for floor in floors:
            if not trial.judge().is_wrong:
                return trial
            for place, distance in floor().items():
                if place in places:
                    trial.widen(places[place], _sized(distance))
        trial.judge()
        return trial

    def _sensitivity(
        self, point: Tensors, tangents: Tensors, dtype: torch.dtype | None
    ) -> dict[int, float]:
        """What one rounding of the inputs does to the gradients."""
        moved = rounded_otherwise(self._call, point)
        first, again, other = (
            self._call.run(one, tangents, dtype).gradients for one in (point, point, moved)
        )
        return {
            place: kernel_floor(
                stats_of(other[place], one).distance, stats_of(again[place], one).distance
            )
            for place, one in first.items()
        }

    def _cancellation(self, gradients: Tensors, dtype: torch.dtype | None) -> dict[int, float]:
        sizes = [stats_of(one, one).norm / math.sqrt(one.numel()) for one in gradients.values()]
        code = dtype_code(dtype or self._call.precision)
        return {
            k: cancellation_floor(code, max(sizes), one.numel()) for k, one in gradients.items()
        }

    def _true_zeros(self) -> dict[int, float]:
        """All of such a gradient is rounding."""
        wide = self._width.run.gradients
        floors = self._cancellation(wide, self._width.dtype)
        zeros = [k for k, one in wide.items() if stats_of(one, one).norm <= floors[k]]
        return {k: stats_of(self._run.gradients[k], wide[k]).distance + floors[k] for k in zeros}

    @functools.cached_property
    def _own_floor(self) -> dict[int, float]:
        return self._sensitivity(self._point, self._tangents, None)

    # ---- Whether backward agrees with itself ----

    def _varied(self, factor: float = 1.0, **how: bool) -> Trial | None:
        """None if the kernel refuses that, which is no silent fault."""
        tangents = {place: factor * one for place, one in self._tangents.items()}
        try:
            run = self._call.run(self._point, tangents, None, **how)
        except (OutOfTimeError, CommunicationError, torch.OutOfMemoryError):
            raise
        except Exception:
            return None
        values = {place: one / factor for place, one in run.gradients.items()}
        if how.get("poisons") and not _agree(run.outputs, self._run.outputs, _REPEATS):
            return None
        return self._trial(values, self._run.gradients, lambda: self._own_floor, self._true_zeros)

    def _inconsistencies(self) -> Iterator[_Charge]:
        together = self._varied(_FACTOR, poisons=True, redraws=True, spreads=True)
        if together is None or together.judge().is_wrong:
            ways = {
                "unwritten-memory": lambda: self._varied(poisons=True),
                "unrepeatable-backward": lambda: self._varied(redraws=True),
                "assumed-strides": lambda: self._varied(spreads=True),
                "ignored-grad-output": lambda: self._varied(_FACTOR),
            }
            for mechanism, way in ways.items():
                trial = way()
                places = range(len(self._call.varied))
                if trial and (
                    mechanism != "unwritten-memory"
                    or any(math.isinf(trial.error(k)) for k in places)
                ):
                    yield _Charge(mechanism, trial)
        yield from self._against_the_real_pass()

    def _against_the_real_pass(self) -> Iterator[_Charge]:
        call = self._call
        tangents = {place: one.get() for place, one in call.tangents.items()}
        if call.gradients and all(one.isfinite().all() for one in tangents.values()):
            again = _sketches(call.run(self._point, tangents).gradients)
            floor = functools.partial(self._sensitivity, self._point, tangents, None)
            mechanism = "wrong-first-call" if call.had_dense_tangents else "assumed-strides"
            yield _Charge(mechanism, self._trial(call.gradients, again, floor, self._true_zeros))

    # ---- Whether it agrees with forward ----

    def _wider_dtypes(self) -> list[torch.dtype]:
        """A GPU's kernels are rarely written for float64."""
        dtypes = [torch.float64] * (self._call.device.type == "cpu") + [
            torch.float32,
            torch.float16,
        ]
        return [
            one for one in dtypes if torch.finfo(one).eps < torch.finfo(self._call.precision).eps
        ]

    @functools.cached_property
    def _width(self) -> _Width:
        for dtype in self._wider_dtypes():
            try:
                point = self._call.point(dtype)
                run = self._call.run(point, self._tangents, dtype)
            except (OutOfTimeError, CommunicationError):
                raise
            except Exception:
                continue
            is_finite = all(one.isfinite().all() for one in run.gradients.values())
            if is_finite and _agree(self._run.outputs, run.outputs, _SAME_FUNCTION):
                return _Width(dtype, point, run)
        return _Width(None, self._point, self._run)

    def _body_at(self, point: Tensors, outputs: Tensors) -> Body | None:
        """In float64, if it is the same function there."""
        dtype = torch.float64 if self._call.device.type in ("cpu", "cuda") else torch.float32
        wide = {place: one.to(dtype) if is_real(one) else one for place, one in point.items()}
        body = differentiate(self._call, wide, self._tangents, dtype)
        return body if body and _agree(outputs, body.run.outputs, _SAME_FUNCTION) else None

    def _eagers_error(self, truth: Tensors) -> dict[int, float]:
        body = differentiate(self._call, self._point, self._tangents, None)
        gradients = body.run.gradients if body else {}
        return {place: stats_of(one, truth[place]).distance for place, one in gradients.items()}

    def _agrees(self, run: Run, body: Body | None) -> bool:
        return bool(body and self._trial(run.gradients, body.run.gradients).judge() == Verdict.PASS)

    def _disagreements(self) -> Iterator[_Charge]:
        body = self._body_at(self._point, self._run.outputs)
        if body and self._agrees(self._run, body):
            near = nearby(self._call, self._point)
            run = self._call.run(near, self._tangents)
            if self._agrees(run, self._body_at(near, run.outputs)):
                return
        dtype, point, wide = self._width
        near = nearby(self._call, point)
        run = self._call.run(near, self._tangents, dtype)
        # Half precision has ties at any point, which two right derivatives may break differently.
        exact = (
            body
            and (dtype or self._call.precision).itemsize > 2
            and self._body_at(near, run.outputs)
        )
        if exact:
            floors = (
                lambda: self._cancellation(run.gradients, dtype),
                lambda: self._sensitivity(near, self._tangents, dtype) if dtype is None else {},
            )
            trial = self._trial(run.gradients, exact.run.gradients, *floors)
        if not exact or trial.judge().is_wrong:
            # C++ can write to a tensor unseen, so forward itself must not side with backward.
            slopes = self._by_slopes(near, run, dtype)
            if not exact or self._acquits(slopes, trial):
                trial = slopes
        self._untold = [place for k, place in enumerate(self._call.varied) if not trial.tells(k)]
        yield _Charge("wrong-derivative", trial, _BY_FORWARD)
        if dtype is not None:
            trial = self._trial(
                self._run.gradients,
                wide.gradients,
                self._true_zeros,
                lambda: self._sensitivity(point, self._tangents, dtype),
                lambda: self._eagers_error(body.run.gradients) if body else self._own_floor,
            )
            # Each kernel rounds its intermediates in a way of its own, so only a fault counts.
            if trial.judge() == Verdict.FAULT:
                against = f"the same kernel in {str(dtype).removeprefix('torch.')}"
                yield _Charge("narrow-accumulator", trial, against)

    def _acquits(self, slopes: Trial, body: Trial) -> bool:
        wrong = [k for k, verdict in enumerate(body.verdicts) if verdict.is_wrong]
        return all(slopes.error(k) < _ACQUITTING_SHARE * body.error(k) for k in wrong)

    def _by_slopes(self, point: Tensors, run: Run, dtype: torch.dtype | None) -> Trial:
        runs = [(self._tangents, run.gradients)]
        if sum(one.numel() for one in self._tangents.values()) > 1:
            tangents = self._random_tangents(1)
            runs.append((tangents, self._call.run(point, tangents, dtype).gradients))
        slopes, floors = Slopes(self._call, point, dtype), self._cancellation(run.gradients, dtype)
        trial, along = self._empty_trial(), self._empty_trial()
        for k, place in enumerate(self._call.varied):
            claims = [(tangents, gradients[place]) for tangents, gradients in runs]
            count, floor = point[place].numel(), floors[place]
            if self._call.device.type != "cpu":
                floor = max(floor, _GPU_ROUNDING * stats_of(claims[0][1], claims[0][1]).norm)
            ladder = slopes.ladder(place, claims, floor)
            ladder.offer(trial, k, count)
            self._multiples += [place] * ladder.is_a_multiple
            if len(ladder.rungs) > 1 and not trial.judge().is_wrong:
                # On average a staircase has the slope that its surrogate claims.
                self._has_stairs |= dtype == torch.float64 and slopes.has_jumps(place)
                slopes.ladder(place, claims, floor, aligned=True).offer(along, k, count)
        trial.judge()
        return along if along.judge().is_wrong and not trial.judge().is_wrong else trial

    def _surrogate(self, trial: Trial) -> str | None:
        """What forward is, if that makes another backward deliberate."""
        pairs = zip(self._call.varied, trial.verdicts, strict=True)
        wrong = [place for place, verdict in pairs if verdict.is_wrong]
        # A gain of 1 makes forward the identity at the real point alone.
        near = nearby(self._call, self._width.point)
        outputs = self._call.run(near, self._tangents, self._width.dtype).outputs
        if all(_is_among(near[place], outputs) for place in wrong):
            return "the identity"
        slopes = Slopes(self._call, near, self._width.dtype)
        wrong = [place for place in wrong if place not in self._multiples]
        return _STAIRCASE if any(map(slopes.has_jumps, wrong)) else None

    # ---- The verdict ----

    def _repeats(self) -> bool:
        return _agree(_sketches(self._run.outputs), self._call.outputs, _REPEATS)

    def _of_one_call(self) -> tuple[_Charge, bool]:
        """For a forward that does not repeat: both references come from one call of its body."""
        body = self._kernel.origin.operator is None and differentiate(
            self._call, self._point, self._tangents, None
        )
        if not body:
            raise ObstacleError("its forward gives other results each time")
        claims, truth = body.claims(), body.run.gradients
        trial = self._trial(claims, truth, lambda: self._cancellation(truth, None))
        is_flat = any(not one.any() for one in truth.values())
        return _Charge("wrong-derivative", trial, _BY_FORWARD), body.has_stairs or is_flat

    def _not_finite(self) -> _Charge:
        """Unwritten memory can hold anything, so other places are NaN once it all is."""
        poisoned = self._call.run(self._point, self._tangents, poisons=True).gradients
        trial = self._empty_trial()
        for k, place in enumerate(self._call.varied):
            if (poisoned[place].isnan() & self._run.gradients[place].isfinite()).any():
                trial.declare(k, "it is NaN wherever unwritten memory is")
        if not trial.judge().is_wrong:
            raise ObstacleError("its gradients are not finite")
        return _Charge("unwritten-memory", trial)

    def _worst(self) -> tuple[_Charge | None, str | None]:
        """The first fault or else the first warning, and what excuses it."""
        if not all(one.isfinite().all() for one in self._run.gradients.values()):
            return self._not_finite(), None
        if not self._repeats():
            charge, is_surrogate = self._of_one_call()
            if not charge.trial.judge().is_wrong:
                return None, None
            return charge, _STAIRCASE if is_surrogate else None
        worst = None
        for source in (self._inconsistencies, self._disagreements):
            for charge in source():
                if (verdict := charge.trial.judge()) == Verdict.FAULT:
                    return charge, self._surrogate(charge.trial)
                worst = worst or (charge if verdict.is_wrong else None)
        if worst is None:
            return None, _STAIRCASE if self._has_stairs else None
        return worst, self._surrogate(worst.trial)

    def _of_second_call(self) -> tuple[_Charge | None, str | None]:
        """State that calls share shows in each but the last."""
        charges = self._against_the_real_pass() if self._repeats() else ()
        charge = next((one for one in charges if one.trial.judge().is_wrong), None)
        return charge, charge and self._surrogate(charge.trial)

    def facts(self, *, is_second: bool) -> Iterator[Fact]:
        """A call that `is_second` of its case is only compared with what it really gave."""
        kernel = self._kernel
        charge, excuse = self._of_second_call() if is_second else self._worst()
        if excuse:
            yield Note(_SURROGATE.format(kernel.name, excuse))
            yield KernelFate(kernel.name, KernelStanding.TRUSTED, "a deliberate surrogate")
            return
        if charge:
            pairs = zip(self._call.varied, charge.trial.verdicts, strict=True)
            names = " and ".join(kernel.input_name(k) for k, one in pairs if one.is_wrong)
            cause = kernel.cause(charge.mechanism, self._describe(), input=names)
            if self._call.compiler and self._call.draws and charge.against == _BY_FORWARD:
                cause |= {"stage": "dynamo", "mechanism": "repeated-random-draw"}
                cause["message"] = (
                    f"The backward of {kernel.name} is wrong for {names}. {_COMPILED}"
                )
            yield Judged(charge.trial, self._step, cause, lenient=True, against=charge.against)
        if is_second:
            return
        if self._call.shared:
            reason = "forward reads some inputs through a module, so only the others were judged"
            yield KernelFate(kernel.name, KernelStanding.TRUSTED, reason)
        told = [k for k in self._call.varied if k not in self._untold]
        if told:
            labels = [kernel.label(kernel.input_name(place)) for place in told]
            yield KernelFate(kernel.name, KernelStanding.JUDGED, None, labels)
        if self._untold and not charge:
            names = " and ".join(map(kernel.input_name, self._untold))
            reason = f"rounding could hide a large error for {names}"
            yield KernelFate(kernel.name, KernelStanding.TRUSTED, reason)

    def _describe(self) -> str:
        def one(place: int, tensor: Tensor) -> str:
            dtype = str(tensor.dtype).removeprefix("torch.")
            return f"{self._kernel.input_name(place)} {dtype}{list(tensor.shape)}"

        return f"It was called with {', '.join(one(k, self._point[k]) for k in self._call.varied)}."
