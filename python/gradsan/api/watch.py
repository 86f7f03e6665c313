"""`gradsan.watch`, which `gradsan run` and the pytest plugin are built on."""

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from gradsan.base.errors import describe_failure
from gradsan.base.shield import WATCH_SECONDS, contained, for_the_job, shielded, time_limit
from gradsan.core.conclusions import accept, metrics_of
from gradsan.core.judge import CoverageStatus, Ledger
from gradsan.core.memory import trim_store
from gradsan.core.native import Entry, NativeError
from gradsan.core.render import can_dump
from gradsan.core.steps import steps_seen
from gradsan.pytorch.checks.facts import Unfinished
from gradsan.pytorch.internals.hooks.job_ids import membership
from gradsan.pytorch.internals.interception import Subscriber, innermost_watch, intercepting
from gradsan.pytorch.internals.unwatched import UnwatchedGraphs
from gradsan.pytorch.session.imports import importing_before_any_group
from gradsan.reports import console
from gradsan.reports.catalogue import link_known_faults
from gradsan.reports.report import Finding, Hazard, Report

if TYPE_CHECKING:
    from gradsan.pytorch.session.session import Session
    from gradsan.pytorch.session.watcher import Watcher

_LONGEST_PERIOD = 2**63 - 1


@functools.cache
def _this_thread() -> Any:
    """Its module imports PyTorch."""
    from gradsan.pytorch.internals.hooks.training import thread

    return thread


def _innermost_session() -> "Session | None":
    """None while a check is running the job's code again."""
    watch = innermost_watch()
    return watch._for_graphs().session if watch and not _this_thread().is_ours else None


def _identity(finding: Entry) -> tuple[Any, ...]:
    return tuple(finding[key] for key in ("verdict", "graph", "step", "file", "line"))


def _is_failure(error: object) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, GeneratorExit)


class Watch:
    """What `gradsan.watch` returns. It can be read inside its `with` block, and afterwards."""

    # Under `gradsan run`, hears of each watch that begins, finds something or closes.
    _observer_of_watches: ClassVar[Callable[["Watch"], None]] = lambda watch: None

    def __init__(self) -> None:
        raise TypeError("a Watch is made by gradsan.watch")

    @classmethod
    def _create(cls, subject: str, **settings: Any) -> "Watch":
        watch = object.__new__(cls)
        watch._set_up(subject, **settings)
        return watch

    def _set_up(
        self,
        subject: str,
        *,
        hear: Callable[[Sequence[Finding | Hazard]], None],
        every: int | None = None,
        dump: Callable[[int | None], str] | None = None,
        place: Callable[[], tuple[int, int] | None] = lambda: None,
        baseline: list[Entry] | None = None,
        kernels: bool = False,
        trust: Iterable[str] = (),
        is_trial: bool = False,
    ) -> None:
        """`dump` gives the folder for a rank.

        `place` gives the rank and the number of ranks, where no process group does. A job that
        `is_trial` runs for a few steps and for the verdict alone, which may take all free memory.
        """
        self._ledger = Ledger("run", subject)
        self._hear = hear
        self._every, self._kernels, self._trusted = every, kernels, frozenset(trust)
        self._has_compiled = self._was_stopped = self._is_deaf = False
        self._dump, self._is_trial = dump, is_trial
        self._baseline = baseline
        self._accepted: set[tuple[Any, ...]] = set()  # the findings that were told as such
        self._launchers_place = place
        self._groups_place: Entry = {}
        self._seconds = time_limit(WATCH_SECONDS)
        self._watcher: Watcher | None = None
        self._stack: contextlib.ExitStack | None = None
        self._is_open = False
        self._metrics: dict[str, float] | None = None

    def __enter__(self) -> "Watch":
        if self._stack is not None:
            raise RuntimeError("a watch is entered only once: call gradsan.watch again")
        self._stack, self._unwatched = contextlib.ExitStack(), UnwatchedGraphs(self._ledger)
        subscriber = Subscriber(
            self._for_events,
            self._deaf,
            lambda: self._for_graphs().listen,
            self._unwatched.missed,
            self,
            hears_operators=True,
        )
        self._stack.enter_context(intercepting(subscriber))
        self._is_open = True
        # A rank trusts only what the others have said since it joined.
        contained(membership, self._deaf)
        return self

    def __exit__(self, *exception: object) -> None:
        was_open, self._is_open = self._is_open, False
        error = exception[1] if exception else None
        has_failed = _is_failure(error) or (self._was_stopped and not self._is_trial)
        self._was_stopped |= error is not None
        if was_open and _is_failure(error):
            self._ledger.mark_inconclusive(
                f"The watched block was ended by {type(error).__name__}."
            )
        if self._stack is not None:
            self._stack.close()
        try:
            if was_open:
                self._conclude(waits=not has_failed)
        finally:
            self._take_stock()
            if self._watcher is not None:
                trim_store(wholly=True)
                Watch._observer_of_watches(self)

    def _conclude(self, *, waits: bool = True) -> None:
        """The job has ended, as far as this watch will see. It `waits` for checks beside that."""
        if self._watcher is not None:
            with self._watcher.session.finishing(waits=waits):
                self._watcher.dispatcher.hear("ended", self._was_stopped)

    def _take_stock(self) -> None:
        """Enters what no check has heard of, and could rule out a pass."""
        if self._watcher is None:
            self._unwatched.take()
            return
        from gradsan.pytorch.session.self_test import enter_self_test

        session = self._watcher.session
        with session.lock:
            self._unwatched.take()
            for work in (session.cover_graphs, lambda: enter_self_test(self._ledger)):
                contained(
                    work, lambda error: self._ledger.mark_inconclusive(describe_failure(error))
                )

    def _started(self) -> "Watcher":
        if self._watcher is None:
            with importing_before_any_group():
                from gradsan.pytorch.session.watcher import Watcher

            self._watcher = Watcher(
                self._ledger,
                self._tell,
                self._outgrown,
                self._every,
                self._dump_folder if self._dump else None,
                self._seconds,
                _innermost_session,
                is_trial=self._is_trial,
                reruns=self._kernels,
                trusted=self._trusted,
            )
            session = self._watcher.session
            session.spares_memory, session.dumps = not self._is_trial, self._dump is not None
            self._place()  # Rank 0 may not stay until the first check, nor then its store.
        return self._watcher

    def _for_graphs(self) -> "Watcher":
        watcher = self._started()
        if not self._has_compiled:
            self._has_compiled = True
            Watch._observer_of_watches(self)
        return watcher

    def _for_events(self) -> Any:
        if self._watcher is None and not self._is_deaf:
            shielded(self._started, self._deaf)
        return self._watcher and self._watcher.dispatcher

    def _deaf(self, error: Exception) -> None:
        self._is_deaf = True
        reason = f"kernels and steps could not be watched: {describe_failure(error)}"
        self._ledger.enter_fact(
            Unfinished(CoverageStatus.FAILED, reason, part="hooks"), check="step"
        )

    def _graphs(self) -> list[Any]:
        """The recordings of those that still live."""
        return [*self._watcher.session.coverage.tables] if self._watcher else []

    def _has_rerun(self) -> bool:
        """Whether a check has run some of the job's own code again."""
        checks = self._watcher.dispatcher.checks.values() if self._watcher else ()
        return any(check.has_rerun for check in checks)

    def _place(self) -> Entry:
        """The process group may be made after the first compile, and is gone before the end."""
        if self._watcher is not None:
            self._groups_place = membership() or self._groups_place
        place = self._launchers_place()
        return self._groups_place or ({"rank": place[0], "world_size": place[1]} if place else {})

    def _is_accepted(self, finding: Entry) -> bool:
        return self._baseline is not None and any(
            one["accepted"] and _identity(one) == _identity(finding)
            for one in self._report_data()["findings"]
        )

    def _outgrown(self) -> list[Entry]:
        """The accepted findings that have spread since, and so are news again."""
        findings = self._report_data()["findings"] if self._accepted else ()
        grown = [
            one for one in findings if not one["accepted"] and _identity(one) in self._accepted
        ]
        self._accepted -= set(map(_identity, grown))
        return grown

    def _dump_folder(self, finding: Entry) -> str | None:
        assert self._dump is not None
        return None if self._is_accepted(finding) else self._dump(self._place().get("rank"))

    def _tell(self, news: Sequence[Entry]) -> None:
        self._metrics, rank = None, self._place().get("rank")
        ranked = [entry | {"rank": rank} for entry in news]
        findings = link_known_faults({"findings": [one for one in ranked if "verdict" in one]})
        for finding in filter(self._is_accepted, findings["findings"]):
            finding["accepted"] = True
            self._accepted.add(_identity(finding))
        if news and self._is_open:
            Watch._observer_of_watches(self)
        self._hear([(Finding if "verdict" in e else Hazard)._from_dict(e) for e in ranked])

    def _report_data(self) -> Entry:
        if self._watcher is None:
            version = getattr(sys.modules.get("torch"), "__version__", None)
            environment = {"torch": version, "device": None, "python": platform.python_version()}
            report: Entry = self._ledger.report() | {"environment": environment}
        else:
            with self._watcher.session.lock:
                self._ledger.steps_seen(steps_seen(self._watcher.dispatcher.counter))
                report = self._ledger.report() | self._watcher.summary()
                if notes := self._watcher.session.notes():
                    report["notes"] = [*report.get("notes", ()), *notes]
        report |= self._place()
        for finding in report["findings"]:
            finding["rank"] = report.get("rank")
        if self._baseline is not None:
            report = accept(report, self._baseline)
        return link_known_faults(report)

    @property
    def report(self) -> Report:
        """What has been found so far."""
        if self._is_open:
            self._take_stock()
        return Report._from_dict(self._report_data())

    @property
    def metrics(self) -> dict[str, float]:
        """Numbers to log, as of the latest check. Reading them at every step is cheap."""
        if self._metrics is None:
            self._metrics = metrics_of(self._report_data())
        return {name: float(value) for name, value in self._metrics.items()}


def watch(
    *,
    every: int | None = None,
    on_finding: Callable[[Finding], object] | None = None,
    on_hazard: Callable[[Hazard], object] | None = None,
    dump: str | os.PathLike[str] | None = None,
    kernels: bool = False,
    trust: Iterable[str] = (),
) -> Watch:
    """Checks the training that runs inside a `with` block, as `gradsan run` does.

    `every` fixes the period, in calls of a graph; by default it adapts to keep the overhead
    small. `on_finding` hears once of each warning and fault, and `on_hazard` of each hazard that
    begins to grow; without them, these are printed on stderr. What a callback raises stops the
    step that is being checked. `dump` is a folder for a case that shows the first fault; it
    replaces only an earlier dump. With `kernels`, each hand-written forward and backward is run
    again, on copies, to check it. `trust` names the kernels and operators that you vouch for.

    Code that was compiled outside any watch compiles again.
    """
    if every is not None and not (type(every) is int and 0 < every <= _LONGEST_PERIOD):
        raise ValueError(f"every must be a positive whole number or None, not {every!r}")
    for name, callback in (("on_finding", on_finding), ("on_hazard", on_hazard)):
        if callback is not None and not callable(callback):
            raise TypeError(f"{name} must be a function, not {type(callback).__name__}")

    names = [trust] if isinstance(trust, str) else list(trust)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"trust must hold the names of kernels or operators, not {trust!r}")

    def hear(news: Sequence[Finding | Hazard]) -> None:
        for entry in news:
            callback: Any = on_finding if isinstance(entry, Finding) else on_hazard
            if callback is None:
                console.announce(entry)
            else:
                for_the_job(callback, entry)

    folder = "" if dump is None else os.path.abspath(dump)
    try:
        if folder:
            can_dump(folder)
    except NativeError as error:
        # Training matters more than its dump, which is refused again when there is one to write.
        console.say(f"gradsan: {error}\n")
    subject = sys.argv[0] if sys.argv else ""
    return Watch._create(
        subject,
        hear=hear,
        every=every,
        dump=(lambda _: folder) if folder else None,
        kernels=bool(kernels),
        trust=names,
    )
