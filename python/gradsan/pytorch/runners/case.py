"""The runner for a case. src/experiment/case_runner.c asks for each method by its name."""

import copy
import dataclasses

from gradsan.base.observer import Observer
from gradsan.core.compare import RunKind
from gradsan.core.experiment import conduct
from gradsan.core.native import Entry
from gradsan.pytorch.export.origins import Origins
from gradsan.pytorch.graph.sites import dropping_hooks
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.difference import Sample
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.runners.cures import code_for, settings_of
from gradsan.pytorch.runners.timing import measure_costs
from gradsan.pytorch.session.case_check import ALL_CHECKS, CheckedCase
from gradsan.pytorch.session.suspects import suspects_of


class _WithoutHooks(EagerReference):
    """Its further runs must lack them too."""

    def sample(self, kind: RunKind, move: int = 0, epsilon: float = 0) -> Sample | None:
        with dropping_hooks():
            return super().sample(kind, move, epsilon)


class CaseRunner:
    """Use it while the checker is open. A `change` has the fields of a Variant."""

    def __init__(self, checked: CheckedCase) -> None:
        self._checked, self._checker = checked, checked.checker
        self._program = checked.program

    def conduct(self, name: str, observer: Observer | None = None, **options: object) -> Entry:
        """The report of one of the experiments of src/experiment/commands.h."""
        is_compiled_anew = self._program.compiler.compiles_itself(Variant())
        case = {"report": self._checked.report(), "is_compiled_anew": is_compiled_anew}
        return conduct(name, options | {"case": case}, observer or Observer(), self)

    def check(
        self, change: Entry, doing: str, checks: list[str] | None, with_caches: bool
    ) -> Entry:
        with self._checker.probing(doing):
            variant = Variant(**change)
            return self._checker.check_variant(
                variant, checks or ALL_CHECKS, as_shipped=with_caches
            ).report()

    def check_without_hooks(self) -> Entry | None:
        unhooked = copy.copy(self._checker)
        with dropping_hooks() as sites:
            unhooked.reference = _WithoutHooks(self._program, self._checker.reference.count)
        if not sites:
            return None
        with unhooked.probing("comparing with eager mode without its hooks"):
            report = unhooked.check_variant(checks=["eager"], as_shipped=False).report()
        return {"report": report, "site": sites[0]._asdict()}

    def suspects(self) -> Entry:
        suspects, origins = suspects_of(self._checked.graphs), Origins(self._checker.subject)
        for one in suspects["operators"]:
            one["dumped_selector"] = next(iter(origins.selectors([one["selector"]])), None)
        return suspects

    def settings(self, cures: list[Entry]) -> Entry:
        return settings_of(self._program, cures)

    def code(self, change: Entry) -> str:
        return code_for(self._program, Variant(**change))

    def time(self, changes: dict[str, Entry]) -> Entry:
        def progress(doing: str) -> None:
            self._checker.observer.progress(doing, compiled=True)

        variants = {name: Variant(**change) for name, change in changes.items()}
        with caches_off():
            costs = measure_costs(self._program, variants, progress)
        return {name: dataclasses.asdict(cost) for name, cost in costs.items()}
