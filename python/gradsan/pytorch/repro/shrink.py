"""Shrinks a graph for as long as the same fault persists. The searches are in src/search."""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gradsan.core.native import Entry
from gradsan.core.search import minimise, smallest
from gradsan.pytorch.export.graph_program import GraphProgram
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.repro import edits
from gradsan.pytorch.repro.oracle import Rounding, find_oracle
from gradsan.pytorch.repro.script import Oracle, Reproducer, Setting, graph_source
from gradsan.pytorch.session.case_check import CaseChecker

# A graph of up to this many steps is first tried whole, which is cheap and may end the search.
_SMALL_GRAPH = 32
_SMALLEST_SIZE = 2
_MOST_PROBES = 1000
_MOST_OUTPUTS = 3


def rounding_for(finding: Entry, epsilon: float) -> Rounding:
    return Rounding(epsilon, trusts_float64=finding["mechanism"] != "skipped-cast")


def suspects_in(program: GraphProgram, finding: Entry) -> list[int]:
    """The steps on the finding's line, and on the lines of its path."""
    lines = {
        (entry.get("file"), entry.get("line")) for entry in (finding, *finding.get("path", ()))
    }
    return [place for place, s in enumerate(program.steps) if s.site and s.site[:2] in lines]


@dataclasses.dataclass
class Shrinker:
    """Keeps each candidate that still has the fault, and a measure that shows it."""

    finding: Entry
    setting: Setting
    scratch: Path
    deadline: float  # on the monotonic clock
    progress: Callable[[str], None]
    improved: Callable[[Reproducer], None]
    kept: list[Reproducer] = dataclasses.field(default_factory=list)
    probes: int = 0
    _seen: dict[str, bool] = dataclasses.field(default_factory=dict)

    @property
    def _best(self) -> GraphProgram:
        program = self.kept[-1].source.program
        assert program is not None
        return program

    def _budget(self, share: float = 1.0) -> dict[str, Any]:
        return {"probes": _MOST_PROBES, "seconds": share * (self.deadline - time.monotonic())}

    def shrink(self, program: GraphProgram) -> bool:
        """Whether any part of this graph has the fault by itself."""
        if len(program.steps) <= _SMALL_GRAPH and not self.holds(program):
            return False
        self._cut_around_suspects(program)
        if not self.kept and not self.holds(program):
            return False
        self._keep_one_output()
        self.holds(edits.without_surroundings(self._best))
        self._seed_inputs(share=0.25)
        self._drop_steps()
        self._keep_one_output()
        self.holds(edits.without_surroundings(self._best))
        self._seed_inputs(share=0.5)
        self._shrink_shapes()
        return True

    def _cutter(self, program: GraphProgram) -> tuple[edits.Cutter, list[int]] | None:
        try:
            cutter = edits.Cutter(program, self.setting.device, self.setting.seed)
        except Exception:
            return None  # its values cannot be recorded, as those inside torch.func cannot
        last = [len(program.steps) - 1] if program.steps else []
        return cutter, cutter.dataflow.order(suspects_in(program, self.finding) or last)

    def _cut_around_suspects(self, program: GraphProgram) -> None:
        if program.steps and (prepared := self._cutter(program)):
            cutter, order = prepared
            low = min(max(len(suspects_in(program, self.finding)), 1), _SMALL_GRAPH)
            smallest(
                low, len(order), lambda n: self.holds(cutter.cut(order[:n])), **self._budget(0.6)
            )

    def _keep_one_output(self) -> None:
        program = self._best
        if len(program.results) > 1:
            candidates = [edits.with_one_output(program, name) for name in program.results]
            candidates.sort(key=lambda candidate: -len(suspects_in(candidate, self.finding)))
            any(map(self.holds, candidates[:_MOST_OUTPUTS]))

    def _drop_steps(self) -> None:
        if prepared := self._cutter(self._best):
            cutter, order = prepared

            def holds(places: list[int]) -> bool:
                return bool(places) and self.holds(cutter.cut([order[place] for place in places]))

            minimise(len(order), holds, **self._budget(0.7))

    def _seed_inputs(self, share: float) -> None:
        program = self._best
        names = edits.stored_names(program)

        def holds(stored: list[int]) -> bool:
            return self.holds(edits.with_seeded(program, set(names) - {names[n] for n in stored}))

        if names and not holds([]):
            minimise(len(names), holds, **self._budget(share))

    def _shrink_shapes(self) -> None:
        for size in edits.sizes_of(self._best):
            if size >= 2 * _SMALLEST_SIZE:
                self._halve(self._best, size)

    def _halve(self, program: GraphProgram, size: int) -> None:
        most = (size // _SMALLEST_SIZE).bit_length() - 1

        def holds(doublings: int) -> bool:
            return self.holds(edits.resized(program, size, size >> (most - doublings)))

        smallest(0, most, holds, **self._budget())

    def holds(self, program: GraphProgram) -> bool:
        """Probes a candidate, and keeps it if it has the fault."""
        if time.monotonic() >= self.deadline or not program.results:
            return False
        source = graph_source(program)
        key = source.code + repr([tensor.shape for tensor in source.tensors.values()])
        if key not in self._seen:
            self.probes += 1
            self.progress(f"trying a graph of {len(program.steps)} nodes")
            folder, found = self.scratch / f"probe{self.probes}", None
            # A candidate that cannot even run has not got the fault.
            with contextlib.suppress(Exception):
                found = self._probe(program, source.write_case(folder))
            shutil.rmtree(folder, ignore_errors=True)
            self._seen[key] = found is not None
            if found is not None:
                self.kept.append(Reproducer(source, found))
                del self.kept[1:-2]  # their tensors may be large
                self.improved(self.kept[-1])
        return self._seen[key]

    def _probe(self, candidate: GraphProgram, path: str) -> Oracle | None:
        case, setting, check = load_case(path), self.setting, self.finding["check"]
        with CaseChecker(case.program(setting.device, setting.seed), path) as checker:
            if check == "backward" and not checker.reference.gradients:
                return None
            checked = checker.check_variant(checks=[check], as_shipped=False)
            if not any(map(self._is_same, checked.report()["findings"])):
                return None
            rounding = rounding_for(self.finding, torch.finfo(checked.precision()).eps)
        setting = dataclasses.replace(
            setting,
            is_random=checker.reference.is_random,
            has_keywords=bool(candidate.compile_keywords),
        )
        first = int(setting.is_random or len(candidate.results) > 1)
        counts = dict.fromkeys([first, 1, checker.reference.count])
        settings = [dataclasses.replace(setting, steps=count) for count in counts]
        return find_oracle(vars(case.module), settings, rounding)

    def _is_same(self, finding: Entry) -> bool:
        wanted = self.finding
        as_bad = finding["verdict"] in ("fault", wanted["verdict"])
        return as_bad and wanted["mechanism"] in (None, finding["mechanism"])
