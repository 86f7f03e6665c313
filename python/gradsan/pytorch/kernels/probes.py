"""The verdict on one kept call of a kernel, from making it again in several ways."""

from collections.abc import Iterator

from torch import Tensor

from gradsan.core.judge import Verdict
from gradsan.pytorch.checks.facts import Fact, Judged, KernelJudged
from gradsan.pytorch.kernels import consistency
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.derivative import BY_FORWARD, STAIRCASE, Derivative
from gradsan.pytorch.kernels.reruns import KernelFault, KernelReruns


class Probes:
    def __init__(self, call: KeptCall, step: int) -> None:
        self._call, self._kernel, self._step = call, call.kernel, step
        self._reruns = KernelReruns(call)
        self._derivative = Derivative(self._reruns)

    def _worst(self) -> tuple[KernelFault | None, str | None]:
        """The first fault or else the first warning, and what excuses it."""
        if not all(one.isfinite().all() for one in self._reruns.run.gradients.values()):
            return consistency.not_finite(self._reruns), None
        if not consistency.repeats(self._reruns):
            fault, is_surrogate = self._derivative.of_one_call()
            if not fault.comparison.judge().is_wrong:
                return None, None
            return fault, STAIRCASE if is_surrogate else None
        worst = None
        for source in (consistency.inconsistencies(self._reruns), self._derivative.disagreements()):
            for fault in source:
                if (verdict := fault.comparison.judge()) == Verdict.FAULT:
                    return fault, self._derivative.surrogate(fault.comparison)
                worst = worst or (fault if verdict.is_wrong else None)
        if worst is None:
            return None, STAIRCASE if self._derivative.has_stairs else None
        return worst, self._derivative.surrogate(worst.comparison)

    def _of_second_call(self) -> tuple[KernelFault | None, str | None]:
        """State that calls share shows in each but the last."""
        if not consistency.repeats(self._reruns):
            return None, None
        faults = consistency.against_the_real_pass(self._reruns)
        fault = next((one for one in faults if one.comparison.judge().is_wrong), None)
        return fault, fault and self._derivative.surrogate(fault.comparison)

    def facts(self, *, is_second: bool) -> Iterator[Fact]:
        """A call that `is_second` of its case is only compared with what it really gave."""
        kernel = self._kernel
        fault, excuse = self._of_second_call() if is_second else self._worst()
        if excuse:
            yield KernelJudged(kernel.name, excuse=excuse)
            return
        if fault:
            pairs = zip(self._call.varied, fault.comparison.verdicts, strict=True)
            names = " and ".join(kernel.input_name(k) for k, one in pairs if one.is_wrong)
            redraws = self._call.compiler and self._call.draws and fault.against == BY_FORWARD
            mechanism = "repeated-random-draw" if redraws else fault.mechanism
            cause = kernel.cause(mechanism, input=names, call=self._describe())
            yield Judged(fault.comparison, self._step, cause, lenient=True, against=fault.against)
        if not is_second:
            untold = self._derivative.untold
            told = [
                kernel.label(kernel.input_name(k)) for k in self._call.varied if k not in untold
            ]
            names = "" if fault else " and ".join(map(kernel.input_name, untold))
            yield KernelJudged(kernel.name, told, names, is_shared=bool(self._call.shared))

    def _describe(self) -> str:
        def one(place: int, tensor: Tensor) -> str:
            dtype = str(tensor.dtype).removeprefix("torch.")
            return f"{self._kernel.input_name(place)} {dtype}{list(tensor.shape)}"

        point = self._reruns.point
        return ", ".join(one(k, point[k]) for k in self._call.varied)
