"""The story that `gradsan demo` tells, with figures from the installed PyTorch."""

import inspect
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsan.base.observer import Observer
from gradsan.commands.demo import programs
from gradsan.core import model
from gradsan.core.judge import Label
from gradsan.core.native import Entry
from gradsan.pytorch.backend.backend import Backend
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.internals.settings import has_setting, setting
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.runners.case import CaseRunner
from gradsan.pytorch.session.case_check import CaseChecker
from gradsan.pytorch.tensors.stats import compare
from gradsan.reports.catalogue import link_known_faults

OFFSETS = (0, 10, 100, 1000)
MITIGATION = "emulate_precision_casts_on_saved_tensors"
_WEIGHT = Label("weight", "gradient")
_PREDICTS = 0.01

_SYMPTOM = (
    "With logged=True this loss gains a detached term, which cannot change its gradient. Nor can "
    "an offset that is added to every logit. The table compares the two weight gradients: each "
    "cosine and norm ratio should be 1. The last columns are gradsan's check of each function "
    "alone."
)
_WHY_BY_HAND = (
    " On a GPU the fault needs only F.log_softmax. On a CPU, that function's second loop reloads "
    "the stored logits and is consistent by luck, so the log-softmax is written out here."
)
_CAUSE = (
    "A fused kernel takes the softmax's statistics from float32 logits, and stores the logits for "
    "the backward pass as bfloat16. Near 1000, bfloat16 numbers lie 4 apart, so the probabilities "
    "that backward rebuilds are off by a factor of up to e squared, and no longer sum to 1. A "
    "detached term can change what is fused, and with that the error; where it does not, the two "
    "agree and both are wrong. The finding is the proof: rounding one value removes the error."
)
_POLICIES = (
    "A model in plain C, which shares nothing with PyTorch or with gradsan's replay, computes the "
    "weight gradient under each of eight policies for who sees rounded logits. The table gives its "
    "distance from the real compiled gradient."
)


@dataclass
class Run:
    """One function at one offset: its weight gradients, and gradsan's report."""

    arguments: tuple[Tensor, ...]
    eager: Tensor | None
    compiled: Tensor | None
    report: Entry

    @property
    def summary(self) -> str:
        errors = [one["error"] for one in self.report["tensors"] if one["name"] == _WEIGHT.name]
        known = errors and errors[0] is not None
        return (
            f"{self.report['verdict']}, {_percent(errors[0])}" if known else self.report["verdict"]
        )


def _percent(share: float) -> str:
    return f"{100 * share:.{0 if share >= 0.1 else 2}f} %"


def _agreement(first: Tensor | None, second: Tensor | None) -> str:
    if first is None or second is None:
        return "-"
    stats = compare([(second, first)])[0].stats
    return f"{stats.cosine:.4f} / {stats.norm_ratio:.3f}"


class Story:
    def __init__(self, device: str, seed: int, observer: Observer) -> None:
        self._device, self._seed, self._observer = device, seed, observer
        self._on_gpu = device != "cpu"
        self._loss: Any = programs.library_loss if self._on_gpu else programs.handwritten_loss
        self._options: dict[str, Any] = {}
        self._sections: list[Entry] = []

    def tell(self) -> Entry:
        twins = self._twins(OFFSETS[-1])
        if (
            self._passes(twins)
            and has_setting("options", MITIGATION)
            and setting("options", MITIGATION)
        ):
            self._add(
                "This PyTorch has a mitigation",
                f"As installed, PyTorch {torch.__version__} does not show the fault here. It has "
                f"the mitigation {MITIGATION}, which is on by default and rounds the values that "
                "are saved for backward. All that follows runs with it off.",
            )
            self._options = {MITIGATION: False}
            twins = self._twins(OFFSETS[-1])
        self._tell_symptom(twins)
        faulty = next(
            (logged for logged in (False, True) if self._shows_fault([twins[logged]])), False
        )
        report = self._run(OFFSETS[-1], faulty, Variant(), explained=True).report
        if self._shows_fault(twins):
            self._add("The cause: split rounding", _CAUSE)
            if self._on_gpu:
                self._tell_policies(twins)
            self._tell_cures()
        elif self._passes(twins):
            self._add(
                "No fault here",
                f"PyTorch {torch.__version__} compiles both functions consistently.",
            )
        return link_known_faults(
            report | {"command": "demo", "story": self._sections, "explained": True}
        )

    def _shows_fault(self, runs: Sequence[Run]) -> bool:
        return any(run.report["verdict"] == "fault" for run in runs)

    def _passes(self, runs: Sequence[Run]) -> bool:
        return all(run.report["verdict"] == "pass" for run in runs)

    def _add(self, title: str, text: str, **parts: Any) -> None:
        self._sections.append({"title": title, "text": text, **parts})

    def _twins(self, offset: float, variant: Variant | None = None) -> list[Run]:
        return [self._run(offset, logged, variant or Variant()) for logged in (False, True)]

    def _run(
        self, offset: float, logged: bool, variant: Variant, *, explained: bool = False
    ) -> Run:
        seed_everything(self._seed)
        make = programs.library_arguments if self._on_gpu else programs.handwritten_arguments
        arguments = make(self._device, offset)
        keywords = {"options": self._options} if self._options else {}
        program = Program(self._loss, arguments, {"logged": logged}, keywords, self._seed)
        with CaseChecker(program, self._loss.__name__, self._observer) as checker:
            checker.keeps_first_step = True
            with checker.probing(f"checking the functions at offset {offset}"):
                checks = tuple(CHECKS) if explained else ("backward",)
                checked = checker.check_variant(variant, checks, as_shipped=False)
                report = checked.report()
                if explained and report["findings"]:
                    explained_report = CaseRunner(checked).conduct("check", explain=True)
                    report["findings"] = explained_report["findings"]
            eager = checker.reference.results(0)[_WEIGHT]
            return Run(arguments, eager, checked.first_step.get(_WEIGHT), report)

    def _tell_symptom(self, last: Sequence[Run]) -> None:
        rows = []
        for offset in OFFSETS:
            plain, twin = last if offset == OFFSETS[-1] else self._twins(offset)
            eager, compiled = (
                _agreement(plain.eager, twin.eager),
                _agreement(plain.compiled, twin.compiled),
            )
            rows.append([str(offset), eager, compiled, plain.summary, twin.summary])
        self._add(
            "Two functions that should have one gradient",
            _SYMPTOM + ("" if self._on_gpu else _WHY_BY_HAND),
            code=textwrap.dedent(inspect.getsource(self._loss)).rstrip(),
            columns=["offset", "eager cosine / norm ratio", "compiled", "plain", "logged"],
            rows=rows,
        )

    def _tell_policies(self, twins: Sequence[Run]) -> None:
        x, weight, bias = (tensor.detach().cpu().contiguous() for tensor in twins[0].arguments)
        targets = torch.full((len(x),), programs.TARGET)
        addresses = (x.data_ptr(), weight.data_ptr(), bias.data_ptr(), targets.data_ptr())
        batch, channels, height, width = x.shape
        sizes = (batch, channels, len(weight), height, width, weight.shape[-1])
        problem = model.Problem(*addresses, *sizes)
        real = [run.compiled.cpu().flatten() for run in twins if run.compiled is not None]
        rows = []
        for policy in model.POLICIES:
            predicted = torch.frombuffer(
                model.gradients(problem, policy).weight, dtype=torch.float64
            )
            errors = [result.stats.error for result in compare([(predicted, one) for one in real])]
            cells = [
                _percent(error) + (" (matches)" if error < _PREDICTS else "") for error in errors
            ]
            rows.append([model.policy_name(policy), *cells])
        self._add(
            "Which policy predicts it", _POLICIES, columns=["policy", "plain", "logged"], rows=rows
        )

    def _tell_cures(self) -> None:
        cures = {
            'backend="aot_eager"': Variant("aot_eager"),
            "emulate_precision_casts": Variant(options={"emulate_precision_casts": True}),
            'backend="gradsan"': Variant(Backend()),
        }
        rows = []
        for name, variant in cures.items():
            plain, twin = self._twins(OFFSETS[-1], variant)
            rows.append(
                [name, _agreement(plain.compiled, twin.compiled), plain.summary, twin.summary]
            )
        self._add(
            "The cures",
            f"The same at offset {OFFSETS[-1]}, compiled in three other ways. The last is Inductor "
            "with just that one rounding added. The fix command tries these on your program, and "
            "times them.",
            columns=["cure", "compiled cosine / norm ratio", "plain", "logged"],
            rows=rows,
        )
