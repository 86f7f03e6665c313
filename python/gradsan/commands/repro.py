"""`gradsan repro`."""

import contextlib
import dataclasses
import itertools
import linecache
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from gradsan.base.errors import ObstacleError, describe_failure
from gradsan.commands.subjects import open_case
from gradsan.core.experiment import conduct, cure_named, spell
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.pytorch.backend import backend
from gradsan.pytorch.export.graph_program import CASE_FILE, GraphProgram
from gradsan.pytorch.export.origins import Origins
from gradsan.pytorch.kernels.export import Reproducible
from gradsan.pytorch.program.case import choose_device, load_case
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.repro.graphs import capture_graphs
from gradsan.pytorch.repro.neighbours import Neighbours
from gradsan.pytorch.repro.oracle import find_oracle
from gradsan.pytorch.repro.output import Output
from gradsan.pytorch.repro.script import SCRIPT, Learnt, Reproducer, Setting, Source
from gradsan.pytorch.repro.shrink import Shrinker, rounding_for, suspects_in
from gradsan.pytorch.runners.case import CaseRunner
from gradsan.pytorch.session.case_check import CaseChecker, CheckedCase
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job
from gradsan.worker.script_options import describe_script

_DEFAULT_BUDGET = 180.0
_NO_GRAPH = (
    "No single graph that can be written as source has this fault. Put the step in a case file, "
    "and give that to `repro`."
)
_LOST = "Taken out of the script, the graph does not show the fault."


class _Reproduction:
    """Keeps the user's folder and the published report at the best that is known."""

    def __init__(self, job: Job, checked: CheckedCase, output: Output) -> None:
        self._job, self._checked, self._output = job, checked, output
        self._report: Entry = link_known_faults(checked.report())
        self._setting = Setting(choose_device(job.options["device"]), checked.program.seed)
        self._nodes = sum(_node_count(graph.program) for graph in checked.graphs)
        self._origins = Origins(job.options["case"])

    @property
    def _finding(self) -> Entry:
        return self._report["findings"][0]

    def report(self) -> Entry:
        return self._output.added_to(self._report)

    def _write(self, reproducer: Reproducer, learnt: Learnt | None = None) -> None:
        program = reproducer.source.program
        size = {
            "shrunk": program is not None,
            "nodes_before": self._nodes,
            "nodes_after": len(program.steps) if program else self._nodes,
        }
        report = self._origins.translate(self._report)
        self._output.replace(reproducer, report, learnt or Learnt(), size)
        self._job.publish(self.report())

    def _confirming(self, doing: str, stage: int) -> None:
        self._job.begin_run(doing, f"part {stage} of 3 of confirming a reproducer")

    @property
    def _needs_caches(self) -> bool:
        return self._finding["mechanism"] == "stale-cache"

    def _graphs(self) -> list[GraphProgram]:
        """The graphs that can be written as source, the likeliest to have the fault first."""
        self._job.begin_run("capturing the graphs", "before shrinking")
        try:
            captured = capture_graphs(self._checked.program)
        except Exception as error:
            self._output.notes.append(
                f"The graphs could not be captured: {describe_failure(error)}"
            )
            return []
        graphs = []
        for number, graph in enumerate(captured):
            if isinstance(graph, GraphProgram):
                blamed = number == self._finding.get("graph")
                graphs.append((not blamed, not suspects_in(graph, self._finding), number, graph))
            else:
                self._output.notes.append(f"Graph {number} cannot be written as source: {graph}.")
        return [entry[-1] for entry in sorted(graphs)]

    def shrunk(self) -> list[Reproducer]:
        """Reproducers of one graph, the smallest first."""
        budget = self._job.options["budget"]
        deadline = time.monotonic() + (_DEFAULT_BUDGET if budget is None else budget)

        def begin_run(doing: str) -> None:
            left = f"at most {math.ceil(deadline - time.monotonic())} s more to shrink (--budget)"
            self._job.begin_run(doing, f"compile {shrinker.probes}, {left}")

        shrinker = Shrinker(
            self._finding, self._setting, self._job.scratch, deadline, begin_run, self._write
        )
        any(map(shrinker.shrink, self._graphs()))
        if time.monotonic() >= deadline:
            self._output.notes.append(
                "The time for shrinking ran out. A larger --budget may shrink more."
            )
        return shrinker.kept[::-1]

    def unshrunk(self, copies: dict[str, Path]) -> Iterator[Reproducer]:
        """A reproducer around the original case, if some measure shows its fault."""
        self._job.begin_run("measuring the original case", "after shrinking")
        path, program = self._job.options["case"], self._checked.program
        reference = self._checked.checker.reference

        def case(device: str) -> Any:
            module = load_case(path).module
            seed_everything(program.seed)
            return module.case(device)

        setting = dataclasses.replace(
            self._setting,
            is_random=reference.is_random,
            finds_modules=True,
            compiles_itself=program.compiler.compiles_itself(Variant()),
            has_keywords=True,
        )
        oracle = find_oracle(
            {"case": case, "COMPILE": program.compiler.given},
            [
                dataclasses.replace(setting, steps=steps, forces_eager=forced)
                for forced in sorted({setting.compiles_itself, True})
                for steps in sorted({1, reference.count})
            ],
            rounding_for(self._finding, torch.finfo(self._checked.precision()).eps),
            insist=self._report["verdict"] == "fault",
        )
        if oracle is not None:
            files = {os.path.basename(path): Path(os.path.abspath(path))} | copies
            yield Reproducer(Source(originals=files), oracle)

    def confirm(self, reproducer: Reproducer) -> bool:
        """Writes the files, and sees in fresh processes that the script fails and can be cured."""
        self._write(reproducer)
        self._confirming(f"running {SCRIPT}", 1)
        learnt = Learnt()
        if not self._output.shows_fault(learnt, caching=self._needs_caches):
            return False
        self._write(reproducer, learnt)
        with self._checking(reproducer) as checked:
            cured = self._cure(checked, learnt)
            if not cured and reproducer.source.program is not None:
                return False
            self._write(reproducer, learnt)
            self._confirming("finding the cause in it", 3)
            explained = link_known_faults(CaseRunner(checked).conduct("check", explain=True))
        learnt.findings = explained["findings"]
        if reproducer.oracle and not reproducer.oracle.is_sound:
            self._output.notes.append(
                f"{SCRIPT} may fail on rounding alone, as the error is close to that."
            )
        self._write(reproducer, learnt)
        return True

    @contextlib.contextmanager
    def _checking(self, reproducer: Reproducer) -> Iterator[CheckedCase]:
        """A shrunk script is itself a case, in which causes and cures are quicker to find."""
        if reproducer.source.program is None:
            yield self._checked
            return
        path = os.fspath(self._output.folder / SCRIPT)
        linecache.checkcache(path)
        program = load_case(path).program(self._setting.device, self._setting.seed)
        with CaseChecker(program, path, self._job) as checker:
            with checker.probing(f"checking {SCRIPT}"):
                checked = checker.check_variant(as_shipped=False)
            yield checked

    def _cure(self, checked: CheckedCase, learnt: Learnt) -> bool:
        """False if the script still fails under a cure that works and needs only PyTorch."""
        learnt.workarounds = CaseRunner(checked).conduct("cures")["workarounds"]
        cures = [cure_named(one["name"]) for one in learnt.workarounds if one["verdict"] == "pass"]
        plain = [cure for cure in cures if cure["backend"] != backend.NAME]
        if not plain:
            return True
        cure = min(plain, key=lambda one: not one["keeps_inductor"])
        self._confirming(f"running {SCRIPT} with {cure['name']}", 2)
        variant = Variant(cure["backend"], cure["options"])
        status, printed = self._output.run(variant, caching=self._needs_caches)
        if status == 0:
            learnt.cured = (cure["name"], printed)
        else:
            self._output.notes.append(
                f"A reproducer did not pass with {cure['name']}, a cure: {printed}"
            )
        return status == 0


def _node_count(module: torch.fx.GraphModule) -> int:
    return sum(node.op.startswith("call_") for node in module.graph.nodes)


def _of_kernel(job: Job, output: Output, report: Entry, call: Reproducible) -> Entry:
    """For a fault in a kernel or an operator: that alone, on its real inputs."""
    try:
        script, tensors = call.script(report["findings"][0])
    except ObstacleError as obstacle:
        output.notes.append(f"{call.name} cannot be written out alone: {obstacle}.")
        return output.added_to(report)
    reproducer, learnt = Reproducer(Source(script, tensors=tensors)), Learnt()
    size = {"shrunk": True, "nodes_after": 1}
    output.replace(reproducer, report, learnt, size)
    job.progress(f"running {SCRIPT}", compiled=True)
    if is_confirmed := output.shows_fault(learnt):
        output.replace(reproducer, report, learnt, size)
    output.close(is_confirmed=is_confirmed)
    return output.added_to(report)


def _of_script(job: Job, output: Output) -> Entry:
    """The graph that has the fault is dumped, and that case is shrunk."""
    dump = job.scratch / "dump"
    script = describe_script(job.options, job.scratch) | {"dump": spell(dump)}
    found = link_known_faults(conduct("check", {"command": "repro", "script": script}, job))
    found["repro"] = output.summary
    job.publish(found)
    cases, notes = sorted(dump.rglob(CASE_FILE)), found.get("notes") or []
    if not cases:
        return found | {"notes": notes + [_NO_GRAPH] * bool(found["findings"])}
    job.options |= {"case": str(cases[0]), "device": found["environment"]["device"]}

    def as_found(report: Entry) -> Entry:
        more = report.get("notes") or []
        more += [] if report["findings"] else [_LOST]
        return found | {"repro": report.get("repro", found["repro"]), "notes": notes + more}

    job.reword = as_found
    return _of_case(job, output)


def main(job: Job) -> dict[str, Any]:
    case, script = job.options["case"], job.options["script"]
    output = Output(job.options["output"], case or script, job.scratch, is_case=bool(case))
    return (_of_script if script else _of_case)(job, output)


def _of_case(job: Job, output: Output) -> Entry:
    path = job.options["case"]
    neighbours = Neighbours(path)
    with contextlib.ExitStack() as stack:
        checked = open_case(job, path, stack).check_variant(ledger=Ledger("repro", path))
        found = checked.report()
        worst: Entry = next(iter(found["findings"]), {})
        culprit = worst.get("kernel") or worst.get("operator")
        if culprit in checked.faulty_kernels and not worst["stage"]:
            return _of_kernel(job, output, found, checked.faulty_kernels[culprit])
        copies = neighbours.collect()
        work = _Reproduction(job, checked, output)
        if not work.report()["findings"]:
            return work.report()
        job.publish(work.report())
        candidates = itertools.chain(work.shrunk(), work.unshrunk(copies))
        if not (is_confirmed := any(map(work.confirm, candidates))):
            output.notes.append("No script that needs only PyTorch was seen to show this.")
        output.close(is_confirmed=is_confirmed)
        return work.report()
