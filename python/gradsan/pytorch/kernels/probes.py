"""The verdict on one kept call of a kernel, from making it again in several ways."""

from collections.abc import Iterator

from torch import Tensor

from gradsan.core.judge import Verdict
from gradsan.pytorch.checks.facts import Fact, Judged, KernelJudged
from gradsan.pytorch.kernels import consistency
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.derivative import BY_FORWARD, STAIRCASE, Derivative
from gradsan.pytorch.kernels.trials import Charge, Trials


class Probes:
    def __init__(self, call: KeptCall, step: int) -> None:
        self._call, self._kernel, self._step = call, call.kernel, step
        self._trials = Trials(call)
        self._derivative = Derivative(self._trials)

    def _worst(self) -> tuple[Charge | None, str | None]:
        """The first fault or else the first warning, and what excuses it."""
        if not all(one.isfinite().all() for one in self._trials.run.gradients.values()):
            return consistency.not_finite(self._trials), None
        if not consistency.repeats(self._trials):
            charge, is_surrogate = self._derivative.of_one_call()
            if not charge.trial.judge().is_wrong:
                return None, None
            return charge, STAIRCASE if is_surrogate else None
        worst = None
        for source in (consistency.inconsistencies(self._trials), self._derivative.disagreements()):
            for charge in source:
                if (verdict := charge.trial.judge()) == Verdict.FAULT:
                    return charge, self._derivative.surrogate(charge.trial)
                worst = worst or (charge if verdict.is_wrong else None)
        if worst is None:
            return None, STAIRCASE if self._derivative.has_stairs else None
        return worst, self._derivative.surrogate(worst.trial)

    def _of_second_call(self) -> tuple[Charge | None, str | None]:
        """State that calls share shows in each but the last."""
        if not consistency.repeats(self._trials):
            return None, None
        charges = consistency.against_the_real_pass(self._trials)
        charge = next((one for one in charges if one.trial.judge().is_wrong), None)
        return charge, charge and self._derivative.surrogate(charge.trial)

    def facts(self, *, is_second: bool) -> Iterator[Fact]:
        """A call that `is_second` of its case is only compared with what it really gave."""
        kernel = self._kernel
        charge, excuse = self._of_second_call() if is_second else self._worst()
        if excuse:
            yield KernelJudged(kernel.name, excuse=excuse)
            return
        if charge:
            pairs = zip(self._call.varied, charge.trial.verdicts, strict=True)
            names = " and ".join(kernel.input_name(k) for k, one in pairs if one.is_wrong)
            redraws = self._call.compiler and self._call.draws and charge.against == BY_FORWARD
            mechanism = "repeated-random-draw" if redraws else charge.mechanism
            cause = kernel.cause(mechanism, input=names, call=self._describe())
            yield Judged(charge.trial, self._step, cause, lenient=True, against=charge.against)
        if not is_second:
            untold = self._derivative.untold
            told = [
                kernel.label(kernel.input_name(k)) for k in self._call.varied if k not in untold
            ]
            names = "" if charge else " and ".join(map(kernel.input_name, untold))
            yield KernelJudged(kernel.name, told, names, is_shared=bool(self._call.shared))

    def _describe(self) -> str:
        def one(place: int, tensor: Tensor) -> str:
            dtype = str(tensor.dtype).removeprefix("torch.")
            return f"{self._kernel.input_name(place)} {dtype}{list(tensor.shape)}"

        point = self._trials.point
        return ", ".join(one(k, point[k]) for k in self._call.varied)
