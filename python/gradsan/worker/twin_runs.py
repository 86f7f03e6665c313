"""The full check of a script: one launch under the checks of `run`, and its twins."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradsan.base.observer import Observer
from gradsan.core.conclusions import blame_compiler, cut_short
from gradsan.core.experiment import compare_twins, join_twins
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.reports.causes import DIFFERS_FROM_EAGER, SKIPPED_CAST, STALE_CACHE
from gradsan.worker.launches import Launch, Script

Launcher = Callable[..., Launch]

_UNCHANGED: Entry = {"backend": None, "options": {}, "functorch": {}, "dynamo": {}}
_OWN_KERNELS: Sequence[str] = ("aot_eager", "eager")  # backends that run eager's
_FLOAT32_EPSILON = 2.0**-23
_EAGER, _UNCACHED = "eager mode", "a run with empty graph caches"
_ONLY_DYNAMO = (
    "With the backend aot_eager the script {}, so eager mode was compared only with what Dynamo "
    "captures."
)
_OTHER_PATH = (
    "The script asks whether it is being compiled, and then draws other random numbers. So eager "
    "mode was told that it is."
)


class Reference:
    """Launches that should be right, and how far they lie from each other. Each is made once."""

    def __init__(self, against: str, launch: Launcher, precision: Entry) -> None:
        self._against, self._precision = against, precision
        self._launch = functools.partial(launch, epsilon=precision["epsilon"])
        self._made: dict[Any, Launch] = {}

    def made(self, *moves: int, again: bool = False) -> Launch:
        if (moves, again) not in self._made:
            self._made[moves, again] = self._launch(moves=moves)
        return self._made[moves, again]

    def adopt(self, launch: Launch) -> None:
        """As the first one."""
        self._made[(), False] = launch

    def judge(
        self, value: Launch, cause: Entry, again: Launcher | None = None, *, warn_only: bool = False
    ) -> Entry:
        """Makes further launches only while something looks wrong. With `again`, that must also be
        so from other weights, since a value that nearly ties can flip on one side by chance."""
        first = self.made()
        if failed := next((one for one in (first, value) if one.failure), None):
            return _unable(self._against, failed)
        request: dict[str, list[Any]] = {"pairs": [(value, first)], "repeats": [], "floors": []}

        def compare() -> Entry:
            lists = {
                kind: [[str(a.folder), str(b.folder)] for a, b in pairs]
                for kind, pairs in request.items()
            }
            words = {"against": self._against, "precision": self._precision["precision"]}
            return compare_twins(lists | words | {"cause": cause, "warn_only": warn_only})

        if not _is_unsettled(result := compare()):
            return result
        if self.made(again=True).failure:
            return _unable(self._against, self.made(again=True))
        request["repeats"].append((self.made(again=True), first))
        for move in (1, 2):
            if not (result := compare())["findings"]:
                return result
            request["floors"].append((self.made(move), first))
        if not (result := compare())["findings"] or again is None:
            return result
        moves = () if self.made(1).failure else (1,)
        moved = again(moves=moves, epsilon=self._precision["epsilon"])
        request["pairs"].append((moved, self.made(*moves, again=not moves)))
        request["floors"].append((moved, value))
        return compare()


def _is_unsettled(result: Entry) -> bool:
    return bool(result["findings"] or result["misaligned"])


def _unable(against: str, launch: Launch) -> Entry:
    """The result of a comparison for which that launch has failed."""
    doubt = (
        f"Gradients could not be compared with {against}. In the run for {launch.doing}, the "
        f"script {launch.failure}: {launch.last_line().rstrip('.')}. It must be able to run "
        "several times, both compiled and not. Mend that, or put the step in a case file."
    )
    return {"tensors": [], "findings": [], "misaligned": False, "doubt": doubt, "failed": True}


class TwinRuns:
    """Checks a script as it is, and under changes to how it compiles."""

    def __init__(self, script: Script, command: str) -> None:
        self.script, self._command = script, command
        self.first: Launch | None = None  # the watched launch of the script as it is
        self.twin: Launch | None = None  # its twin with eager's kernels
        self._eager: Reference | None = None
        self._notes: list[str] = []
        self._stand_ins: dict[Launch, Launch] = {}
        self._compared: dict[str, tuple[Entry, list[str]]] = {}  # by the twin's change

    def _frame(self, report: Entry) -> Entry:
        """A report of `run`, as one of this command."""
        invocation = self.script.invocation
        report = {k: v for k, v in report.items() if k not in ("script_exit", "process", "strict")}
        report["environment"] |= {"seed": self.script.plan.seed}
        report.pop("training", None)
        report.pop("history", None)
        return report | {
            "command": self._command,
            "subject": self.script.path,
            "invocation": invocation,
        }

    def precision(self) -> Entry:
        assert self.first is not None
        return max(self.first.facts, key=lambda facts: facts["epsilon"])

    def eager(self, **changes: Any) -> Reference:
        launch = self.script.launcher("running without compiling", eager=True, **changes)
        return Reference(_EAGER, launch, self.precision())

    def watch(self, doing: str, change: Entry | None = None, **more: Any) -> tuple[Launch, Entry]:
        launch = self.script.launch(doing, watched=True, change=change, **more)
        report = self._frame(launch.report() or Ledger("run", "").report())
        if launch.failure:
            why = f"When compiled, the script {launch.failure}: {launch.last_line()}"
            report = cut_short(report, why)
            report["complete"] = True
        return launch, report

    def check(self, observer: Observer, **more: Any) -> Entry:
        """The script as it is. `more` are changes to the plan of its watched launch."""
        launch, report = self.watch("checking each graph", kernels=True, **more)
        self.first = launch
        if launch.failure and not launch.was_stopped:
            self._refuse_if_broken()
        if launch.was_stopped and not launch.failure:
            steps = self.script.plan.steps
            note = f"The script was stopped after {steps} step{'s' * (steps > 1)} (--steps)."
            report["notes"] = [*report.get("notes", ()), note]
        if launch.failure or not launch.most("graphs"):
            return report
        observer.publish(cut_short(report, "The twin runs did not finish."))
        self._eager = self.eager()
        report = self.with_eager(report, launch, "comparing with eager mode", confirms=True)
        observer.publish(cut_short(report, "The twin runs did not finish."))
        if launch.most("graphs") > 1 or launch.most("has_caches"):
            report = self.with_caches(report, launch)
        return report

    def _refuse_if_broken(self) -> None:
        eager = self.script.launch("running without compiling", eager=True, records="losses")
        if eager.failure:
            raise eager.refusal(self.script.path)

    def with_eager(
        self,
        report: Entry,
        watched: Launch,
        doing: str,
        change: Entry | None = None,
        *,
        confirms: bool,
    ) -> Entry:
        """Adds the `eager` check. What Inductor gets wrong around a graph, such as an alias, shows
        only in the watched launch itself, and only if that draws eager's numbers. In half precision
        its other rounding can move a gradient by any amount, which moved weights do not show."""
        assert self._eager is not None
        report = self._with_twin(report, doing, change, confirms)
        is_noisy = watched.most("may_draw") or self.precision()["epsilon"] > _FLOAT32_EPSILON
        if blame_compiler(report)["findings"] or is_noisy or self._eager.made().failure:
            return report
        rounds = self.precision()["rounds_on_purpose"]
        result = self._eager.judge(
            self._undisturbed(watched, change),
            SKIPPED_CAST if rounds else DIFFERS_FROM_EAGER,
            self.script.launcher(doing, change=change, cached=False) if confirms else None,
            warn_only=rounds,
        )
        # The twin has compared these steps, so only a run that has failed leaves a doubt.
        return join_twins(report, result) if result["findings"] or "failed" in result else report

    def _undisturbed(self, watched: Launch, change: Entry | None) -> Launch:
        """A kernel that was run again may count its calls, and so have changed the later steps."""
        if not watched.most("has_rerun"):
            return watched
        if watched not in self._stand_ins:
            doing = "running with empty caches"
            self._stand_ins[watched] = self.script.launch(doing, change=change, cached=False)
        return self._stand_ins[watched]

    def _with_twin(self, report: Entry, doing: str, change: Entry | None, confirms: bool) -> Entry:
        """Eager's own kernels take the place of Inductor."""
        change = change or _UNCHANGED
        inductors = change["backend"] in (None, "gradsan")
        lines = {k: v for k, v in change["options"].items() if k == "gradsan.uncompiled" and v}
        backends = _OWN_KERNELS[change["backend"] == "eager" :]
        backends = backends if inductors or change["backend"] in backends else [change["backend"]]
        key = repr(change := change | {"backend": backends[0], "options": lines})
        if key not in self._compared:
            self._compared[key] = self._compare(doing, change, backends, confirms)
        result, notes = self._compared[key]
        notes = [*report.get("notes", ()), *notes, *self._notes]
        return join_twins(report | {"notes": list(dict.fromkeys(notes))}, result)

    def _compare(
        self, doing: str, change: Entry, backends: Sequence[str], confirms: bool
    ) -> tuple[Entry, list[str]]:
        """With the first backend that allows it, or else the first that allows a part of it."""
        assert self._eager is not None
        if self._eager.made().failure:
            return _unable(_EAGER, self._eager.made()), []
        # That would give a checkpoint generators of its own.
        functorch = change["functorch"] | {"graphsafe_rng_functionalization": False}
        notes: list[str] = []
        tried = []
        for backend in backends:
            twin = change | {"backend": backend, "functorch": functorch}
            launch = self.script.launcher(doing, change=twin)
            value = launch()
            if not (value.failure or value.most("graphs")):
                value.failure = "compiled nothing"
            if value.failure:
                result, why = _unable(_EAGER, value), value.failure
            else:
                self.twin = self.twin or value
                result = self._judge(value, launch if confirms else None)
                why = "drew other random numbers" if result["misaligned"] else None
            tried.append((result, [] if result["doubt"] else notes))
            if result["findings"] or not (why or result["doubt"]):
                return tried[-1]
            if why is None:
                break
            notes = [_ONLY_DYNAMO.format(why)]
        return min(tried, key=lambda one: bool(one[0]["doubt"]))

    def _judge(self, value: Launch, again: Launcher | None) -> Entry:
        assert self._eager is not None
        first = self._eager.made()
        draws = {event["draws"] for events in first.events("") for event in events}
        if first.most("asks_if_compiling") and len(draws) > len(first.facts) and not self._notes:
            # A library may then choose another attention kernel, which has another dropout mask.
            pair = [[str(value.folder), str(first.folder)]]
            if _is_unsettled(compare_twins({"pairs": pair} | self.precision())):
                pretending = self.eager(pretends=True)
                if not pretending.made().failure:
                    self._eager, self._notes = pretending, [_OTHER_PATH]
        return self._eager.judge(value, DIFFERS_FROM_EAGER, again)

    def with_caches(self, report: Entry, watched: Launch, change: Entry | None = None) -> Entry:
        """Both sides have the same kernels, so this also works where the script is random."""
        cached = self.script.launcher("running with your graph caches", change=change)
        value = cached()
        if value.failure:
            return join_twins(report, _unable(_UNCACHED, value))
        if not value.most("cache_hits"):
            return report
        fresh = self.script.launcher("running with empty caches", change=change, cached=False)
        reference = Reference(_UNCACHED, fresh, self.precision())
        reference.adopt(self._undisturbed(watched, change))
        return join_twins(report, reference.judge(value, STALE_CACHE, cached))
