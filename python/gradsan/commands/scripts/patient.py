"""A checked script, for the searches that `--explain` and `fix` make."""

import dataclasses
from collections.abc import Collection

from gradsan.core.graph import Site
from gradsan.core.native import Entry
from gradsan.pytorch.program.compiler import Variant
from gradsan.reports.causes import DIFFERS_FROM_EAGER
from gradsan.worker.twin_runs import TwinRuns


class ScriptPatient:
    """Implements probes.Patient. Its first launch must have listed the suspects."""

    program = None
    is_compiled_anew = False

    def __init__(self, runs: TwinRuns, report: Entry) -> None:
        self._runs, self._report = runs, report
        self.subject = runs.script.path

    def report(self) -> Entry:
        return self._report

    def suspects(self) -> Entry:
        assert self._runs.first is not None
        lists = [facts["suspects"] for facts in self._runs.first.facts if facts["suspects"]]
        guilty = {finding["rank"] for finding in self._report["findings"][:1]}
        ranked = [one["suspects"] for one in self._runs.first.facts if one["rank"] in guilty]
        return next(filter(None, ranked + lists), {"pins": [], "operators": [], "construct": None})

    def under(
        self, variant: Variant, doing: str, checks: Collection[str] = (), *, cached: bool = True
    ) -> Entry:
        """Twins are launched only for what twins have found."""
        change, findings = dataclasses.asdict(variant), self._report["findings"]
        kernels = any(finding["check"] == "kernel" and finding["stage"] for finding in findings)
        watched, report = self._runs.watch(doing, change, kernels=kernels)
        if watched.failure or not watched.most("graphs"):
            return report
        stale = [finding["mechanism"] == "stale-cache" for finding in findings]
        by_twin = any(f["check"] == "eager" and f["mechanism"] != "stale-cache" for f in findings)
        if by_twin or not checks or variant.backend == "eager":
            report = self._runs.with_eager(report, watched, doing, change, confirms=not by_twin)
        return self._runs.with_caches(report, watched, change) if any(stale) else report

    def without_hooks(self) -> tuple[Entry, Entry] | None:
        reference, twin = self._runs.eager(drops_hooks=True), self._runs.twin
        sites = [site for facts in reference.made().facts for site in facts["hooks"]]
        if not sites or twin is None or reference.made().failure:
            return None
        result = reference.judge(twin, DIFFERS_FROM_EAGER)
        ran = [{"name": "eager", "ran": not (result["doubt"] or result["left_out"])}]
        return self._report | {"tensors": result["tensors"], "checks": ran}, Site(
            *sites[0]
        )._asdict()
