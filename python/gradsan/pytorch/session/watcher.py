"""The policy for a program that is training: checks at the pace that src/judge/pace.h sets."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import OutOfTimeError, describe_failure
from gradsan.base.shield import contained, shielded
from gradsan.core.judge import Label, Ledger
from gradsan.core.native import Entry
from gradsan.core.pace import Due, Pace, Want, Work
from gradsan.pytorch.checks.events import EventDispatcher
from gradsan.pytorch.checks.facts import Fact, Trainable
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.checks.table import CHECKS, EVENT_CHECKS
from gradsan.pytorch.export import dump
from gradsan.pytorch.internals.caches import caches_of_our_own
from gradsan.pytorch.internals.hooks.groups import place_in_group
from gradsan.pytorch.kernels.export import Reproducible, write_dump
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.replay.calls import Call, KeptArguments, Layer
from gradsan.pytorch.session.host import recorder_for
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.machine import environment, note_if_untested

_MOST_NOTED = 3
_MOMENTS = {Due.NOTHING: (), Due.BOTH_PASSES: ("forward", "backward")}


class Watcher(Policy):
    """`tell` is called after each check, with the findings and hazards that are new.

    `renewed` gives old findings that are news again.
    `dump_folder` says where a finding is to be dumped, or gives None for one that is not.
    `find_session` gives the one that checks a graph now, which may be a later watch's.
    Any step of a job that `is_trial` may be its last, so none could confirm what a screen suspects.
    """

    measured_hazards = 1
    watches = True

    def __init__(
        self,
        ledger: Ledger,
        tell: Callable[[Sequence[Entry]], None],
        renewed: Callable[[], Sequence[Entry]],
        every: int | None,
        dump_folder: Callable[[Entry], str | None] | None,
        seconds: float,
        find_session: Callable[[], Session | None],
        *,
        is_trial: bool,
        reruns: bool,
        trusted: Collection[str],
    ) -> None:
        self._names = Names(self._on_trainable)
        super().__init__(self._names.get)
        self.seconds = seconds
        self._ledger, self._tell, self._renewed = ledger, tell, renewed
        self._dump_folder, self._is_trial = dump_folder, is_trial
        self._dumped_verdict: str | None = None
        rank, ranks = place_in_group() or (0, 1)
        self._pace, self._pacing = Pace(every, rank, ranks), threading.RLock()
        self._device = torch.device("cpu")
        self._first_layers: dict[int, int] = {}  # each graph's, by its number in the pace
        self._faulty: set[int] = set()
        self._counts = {"calls": 0, "checked": 0, "failed": 0}
        self._dump: str | None = None
        self.session = Session(ledger, self)
        self.listen = partial(recorder_for, self.session, find_session)
        self.dispatcher = EventDispatcher(
            EVENT_CHECKS,
            self._enter,
            self._pace,
            seconds,
            reruns=reruns,
            tapes=True,
            trusted=trusted,
            names=self._names,
        )
        self.dispatcher.on_device = self.on_device
        self.session.dispatch = self.dispatcher.hear
        self.session.optimizer_step = lambda: self.dispatcher.optimizer_step

    def caches(self) -> contextlib.AbstractContextManager[Any]:
        return caches_of_our_own()

    def name_of(self, tensor: Tensor, variable: str) -> str | None:
        trained = tensor.is_leaf and tensor.requires_grad
        return self._names.by_variable(tensor, variable) if trained else self._names.get(tensor)

    def owner_of(self, tensor: Tensor) -> torch.nn.Module | None:
        return self._names.owner_of(tensor)

    def on_device(self, device: torch.device) -> None:
        if device.type != "cpu" and device != self._device:
            self._device = device
            note_if_untested(self._ledger, device)

    def _try(self, what: str, work: Callable[[], object]) -> None:
        contained(work, lambda error: self._ledger.note(f"{what}: {describe_failure(error)}"))

    def compiling(self, graph: Recording) -> None:
        self._try(
            "The options of torch.compile could not be read",
            lambda: graph.compile_keywords.update(dump.compile_keywords()),
        )

    def due(self, graph: Recording, layer: Layer) -> tuple[Collection[str], bool]:
        with self._pacing:
            self._counts["calls"] += 1
            if layer.number < 0:
                layer.number = self._pace.add(self._first_layers.get(graph.number, -1))
                if layer.number < 0:
                    raise MemoryError
                self._first_layers.setdefault(graph.number, layer.number)
            if layer.screening and layer.screening.is_waiting:
                self._pace.want(layer.number, Want.CLOSER_LOOK, layer.checks)
            elif layer.entered and layer.checks == layer.overflows:
                self._pace.want(layer.number, Want.VERDICT, layer.checks)
            elif layer.zeros:
                self._pace.want(layer.number, Want.NONZERO, layer.checks)
            due = self._pace.due(layer.number, graph.trains, layer.calls, time.perf_counter())
        return _MOMENTS.get(due, ("backward",)), due == Due.SPARE

    def resumes(self, call: Call) -> bool:
        resumes = super().resumes(call)
        self._counts["checked"] += resumes and "forward" not in call.due and not call.passes
        return resumes

    def screens(self, call: Call, *, is_small: bool) -> bool:
        screening = call.layer.screening
        return not self._is_trial and (not is_small or bool(screening and screening.is_waiting))

    @property
    def _dumps(self) -> bool:
        return self._dump_folder is not None and self._dumped_verdict != "fault"

    def prepare(self, graph: Recording, call: Call, args: Sequence[Any]) -> None:
        self._counts["checked"] += "forward" in call.due
        self.on_device(call.device)
        self._try("Parameters could not be named", lambda: self._names.learn(args))
        if self._dumps:
            self._try(
                "A call could not be kept for the dump",
                lambda: setattr(call, "arguments", KeptArguments(args)),
            )

    def _on_trainable(self, names: list[str]) -> None:
        self.session.enter("operator", [Trainable([Label(name, "gradient") for name in names])])

    def follow(self, graph: Recording, call: Call, outputs: Sequence[Any]) -> None:
        if self._dumps and call.arguments:
            dump.await_tangents(call, outputs, self._try)

    def spent(self, graph: Recording, call: Call, moment: str, seconds: float) -> None:
        forward = moment == "forward" and moment in call.due
        work = Work.ONCE if moment == "once" else Work.FORWARD if forward else Work.BACKWARD
        with self._pacing:
            self._pace.spend(call.layer.number, work, seconds)

    def failed(self, graph: Recording, check: str, error: Exception) -> None:
        self._counts["failed"] += 1
        foreseen = isinstance(error, OutOfTimeError | MemoryError | torch.OutOfMemoryError)
        if not foreseen and self._counts["failed"] <= _MOST_NOTED:
            self._ledger.note(
                f"A {check} check failed, and the job went on: {describe_failure(error)}"
            )
        if isinstance(error, OutOfTimeError) and CHECKS[check].moment != "once":
            with self._pacing:
                self._pace.drop(
                    self._first_layers.get(graph.number, -1), self.seconds, time.perf_counter()
                )

    def hear(self, graph: Recording, call: Call, news: Sequence[Entry]) -> None:
        news = [*news, *self._renewed()]
        for entry in news:
            verdict = entry.get("verdict")
            if verdict == "fault":
                self._faulty.add(graph.number)
            with self._pacing:
                self._pace.hurry(call.layer.number, graph.number not in self._faulty)
            if verdict and call.arguments:
                self._try_dump(entry, partial(self._write_graph, graph, call))
        self._tell(news)

    def _enter(self, check: str, facts: list[Fact], call: Reproducible | None = None) -> None:
        def lost(error: Exception) -> None:
            self._ledger.mark_inconclusive(
                f"What a check found was lost: {describe_failure(error)}"
            )

        if facts:
            shielded(lambda: self._on_own(self.session.enter(check, facts), call), lost)

    def _on_own(self, news: Sequence[Entry], call: Reproducible | None) -> None:
        """As `hear`, for the checks of eager code. `call` shows the finding, if it was kept."""
        news = [*news, *self._renewed()]
        if call is not None:
            self.on_device(call.device)
            for entry in news:
                self._try_dump(entry, partial(write_dump, call))
        self._tell(news)

    def _try_dump(self, finding: Entry, write: Callable[[str, Entry], str]) -> None:
        """`write` gets the folder and the finding, and gives the path of the case."""

        def work() -> None:
            if self._dump_folder and (folder := self._dump_folder(finding)):
                self._dump, self._dumped_verdict = write(folder, finding), finding["verdict"]

        if self._dumps and finding["verdict"] != self._dumped_verdict:
            self._try("The case could not be dumped", work)

    def _write_graph(self, graph: Recording, call: Call, folder: str, finding: Entry) -> str:
        keywords = graph.compile_keywords
        return dump.write(folder, graph.program, keywords, call, self._names.get, finding)

    def summary(self) -> Entry:
        """The report's keys that the ledger lacks."""
        training = self._counts | {"overhead": self._pace.overhead(), "dump": self._dump}
        used = {"training": training} if self._counts["calls"] or self._dump else {}
        return {"environment": environment(self._device)} | used
