"""Checks the graphs of a program that is training, at the pace that src/judge/pace.h sets."""

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake

from gradsan._judge import Entry, Label, Ledger
from gradsan._pace import Due, Pace, Work
from gradsan.pytorch.dump import KeptCall, compile_keywords
from gradsan.pytorch.held_call import HeldCall
from gradsan.pytorch.interception import current_watcher
from gradsan.pytorch.machine import environment
from gradsan.pytorch.monitor import GRAPH_CHECKS, Monitor, describe_failure
from gradsan.pytorch.names import Names
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.tensors import aside
from gradsan.pytorch.trace import UntraceableError


class WatchedGraph(Recording):
    """A graph that outlives its watcher. The innermost one that is open checks it."""

    monitor: "Watcher"

    def __init__(self, watcher: "Watcher", program: fx.GraphModule) -> None:
        super().__init__(watcher, 0, program)
        self.compile_keywords: dict[str, Any] = {}
        with watcher.noting_failure("The options of torch.compile could not be read"):
            self.compile_keywords = compile_keywords()
        self.due = Due.NOTHING
        self.traced = False
        self.held: HeldCall | None = None  # the call to trace, once a backward pass has run
        self.kept: KeptCall | None = None  # the call that is being checked, if it may be dumped
        watcher.adopt(self)

    def call(self, compiled: Callable[..., Any], *args: Any) -> Any:
        watcher = current_watcher()
        # DDP's graph splitter makes one call with fake tensors, to learn the strides.
        if watcher is None or (self.calls == 0 and any(map(is_fake, args))):
            return compiled(*args)
        if watcher is not self.monitor:
            watcher.adopt(self)
        try:
            results = super().call(compiled, *args)
        finally:
            kept, self.kept = self.kept, None
        if kept is not None:
            kept.await_tangents(results, self._resume)
        return results

    def _resume(self, kept: KeptCall) -> None:
        self.kept = kept

    def backward(self, compiled: Any, args: list[Any]) -> Sequence[Any]:
        if self._stand_in is not None:
            return super().backward(compiled, args)
        if self.held is not None:
            held, self.held = self.held, None
            trace = functools.partial(self.monitor.trace_held, self, held)
            # The engine calls this when the whole pass is over, and its activations are freed.
            torch.autograd.Variable._execution_engine.queue_callback(trace)
        try:
            return super().backward(compiled, args)
        finally:
            kept, self.kept = self.kept, None
            if kept is not None:
                kept.release()

    def checks_forward(self) -> bool:
        return self.due == Due.BOTH_PASSES

    def labels(self, args: Sequence[Any]) -> list[Label]:
        """A leaf that belongs to no module goes by the name of its variable."""
        return [
            Label(source, label.kind) if label.internal and _is_trained(arg) else label
            for label, source, arg in zip(super().labels(args), self._sources, args, strict=False)
        ]


def _is_trained(arg: object) -> bool:
    return isinstance(arg, Tensor) and arg.is_leaf and arg.requires_grad


def _place_in_job() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class Watcher(Monitor):
    """`tell` is called after each piece of checking, with the findings and hazards that are new.

    It runs outside the check, so that what it raises reaches the program.
    """

    measured_hazards = 1
    lenient = True
    counts_steps = True

    def __init__(
        self,
        ledger: Ledger,
        tell: Callable[[Sequence[Entry]], None],
        every: int | None,
        dump_folder: str | None,
    ) -> None:
        self._names = Names()
        super().__init__(ledger, self._names.get, GRAPH_CHECKS)
        self._tell = tell
        self._dump_folder = dump_folder
        self._dumped_verdict: str | None = None
        rank, ranks = _place_in_job()
        self._pace = Pace(every, rank, ranks)
        self.rank = rank if ranks > 1 else None
        # The autograd engine has a thread for each device, and the ledger is not thread-safe.
        self.lock = threading.RLock()
        self._numbers: weakref.WeakKeyDictionary[WatchedGraph, int] = weakref.WeakKeyDictionary()
        self._device = torch.device("cpu")
        self._news: list[Entry] = []
        self._faulty: set[int] = set()
        self._entered = 0  # how often the ledger has changed
        self._counts = {"calls": 0, "checked": 0, "failed": 0}
        self._dump: str | None = None

    def _record(self, program: fx.GraphModule) -> Recording:
        return WatchedGraph(self, program)

    def adopt(self, graph: WatchedGraph) -> None:
        with self.lock:
            if graph not in self._numbers:
                self._numbers[graph] = self._pace.add()
            graph.monitor, graph.number = self, self._numbers[graph]

    def is_due(self, graph: Any, args: Sequence[Any]) -> bool:
        with self.lock:
            self._counts["calls"] += 1
            if graph.overflowed or (graph.backward_calls and not graph.backward_checks):
                self._pace.repeat(graph.number)
            graph.due = self._pace.due(graph.number, graph.calls, trains=graph.trains)
        traces = not graph.traced and (graph.backward_calls > 0 or not graph.trains)
        if not (graph.due or traces):
            return False
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return False
        self._prepare(graph, args)
        if traces:
            graph.traced = True
            graph.check_trace(args, graph.labels(args), graph.calls)
        elif not graph.traced and graph.held is None:
            with self.lock, self.skipping_on_failure(graph, "trace"):
                graph.held = HeldCall(graph, args, copy=False)
        self._counts["checked"] += bool(graph.due)
        return bool(graph.due)

    def trace_held(self, graph: WatchedGraph, held: HeldCall) -> None:
        """If the call's arguments are gone, the graph's next call is traced instead."""
        if graph.traced or not held.is_intact:
            return
        graph.traced = True
        try:
            with held.modes():
                self._prepare(graph, held.args)
            held.check_trace()
        finally:
            graph.kept = None

    def _prepare(self, graph: WatchedGraph, args: Sequence[Any]) -> None:
        devices = (arg.device for arg in args if isinstance(arg, Tensor) and arg.is_cuda)
        self._device = next(devices, self._device)
        keeps = self._dump_folder is not None and self._dumped_verdict != "fault"
        with self._timed(graph, "forward"):
            with self.noting_failure("Parameters could not be named"), aside():
                self._names.learn(args)
            if keeps:
                with self.noting_failure("A call could not be kept for the dump"):
                    graph.kept = KeptCall(args)

    @contextlib.contextmanager
    def noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.ledger.note(f"{what}: {describe_failure(error)}")

    def _wait_for_device(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()

    @contextlib.contextmanager
    def _timed(self, graph: WatchedGraph, check: str) -> Iterator[None]:
        """Charges the pace for the work inside, and not for what the program had queued."""
        work = Work.FORWARD if check == "forward" and graph.checks_forward() else Work.BACKWARD
        with self.lock:
            self._wait_for_device()
            start = time.perf_counter()
            yield
            self._wait_for_device()
            seconds = time.perf_counter() - start
            self._pace.spend(graph.number, Work.ONCE if check == "trace" else work, seconds)

    @contextlib.contextmanager
    def attempt(self, graph: Any, check: str) -> Iterator[None]:
        if graph.joint is None:
            # The graph is still being compiled.
            with self.lock, self._counting_failure(graph, check):
                yield
            return
        with self._timed(graph, check):
            entered = self._entered
            with self._counting_failure(graph, check):
                yield
            news, self._news = self._news, []
            self._react(graph, news)
            if entered != self._entered:
                self._tell(news)

    @contextlib.contextmanager
    def _counting_failure(self, graph: Recording, check: str) -> Iterator[None]:
        with super().attempt(graph, check):
            try:
                yield
            except Exception as error:
                self._counts["failed"] += not isinstance(error, UntraceableError)
                self._entered += 1
                raise

    def announce(self, graph: Recording, entries: Sequence[Entry]) -> None:
        self._entered += 1
        self._news += entries

    def _react(self, graph: WatchedGraph, news: Sequence[Entry]) -> None:
        for entry in news:
            verdict = entry.get("verdict")
            if verdict == "fault":
                self._faulty.add(graph.number)
            self._pace.hurry(graph.number, hurry=graph.number not in self._faulty)
            if verdict is not None and self._dumped_verdict not in (verdict, "fault"):
                self._write_dump(graph, entry)

    def _write_dump(self, graph: WatchedGraph, finding: Entry) -> None:
        if graph.kept is None or self._dump_folder is None:
            return
        with self.noting_failure("The case could not be dumped"):
            self._dump = graph.kept.write(
                self._dump_folder, graph.program, self.name_of, graph.compile_keywords, finding
            )
            self._dumped_verdict = finding["verdict"]

    def account_for_graphs(self) -> None:
        """Enters why each graph that trains, and has had no backward check, went without."""
        for graph in list(self._numbers):
            if graph.monitor is self:
                graph.held = None
                graph.account_for_backward()

    def report(self) -> Entry:
        training = self._counts | {"overhead": self._pace.overhead, "dump": self._dump}
        with self.lock:
            report = self.ledger.report()
        return report | {"environment": environment(self._device), "training": training}
