"""One process of `always_on`: trains a job of bench/workloads for as long as it is told to.

driven.py plain|watched|warm-up JOB [ITS OPTIONS]

A line of input names a method of `Training`, with its arguments. A line of output has the result.
An empty list ends the job in good order, and the end of the input ends it at once.
Once the job is traced, and before its compiled code first runs, it waits for a cap on its memory.
"""

import contextlib
import copy
import importlib
import json
import os
import resource
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from bench.harness.spoil import scale, spoiling

CUDA = torch.cuda.is_available()
PLANTED_ERROR = 0.25
REPEATS = 3


class Clock:
    """Takes the place of `time.perf_counter`, by which gradsan paces its checks."""

    def __init__(self):
        self._real, self._idle, self._stopped_at = time.perf_counter, 0.0, None
        time.perf_counter = self.now

    def now(self):
        return (self._stopped_at or self._real()) - self._idle

    @contextlib.contextmanager
    def stopped(self):
        self._stopped_at = self._real()
        yield
        self._idle, self._stopped_at = self._idle + self._real() - self._stopped_at, None


def synchronized_time():
    if CUDA:
        torch.cuda.synchronize()
    return time.perf_counter()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def checksums(tensors):
    """Of their bits. It takes no memory, of which a capped job has none."""
    return [int(one.detach().view(torch.int32).sum(dtype=torch.int32)) for one in tensors]


def precede(owner, name, hear):
    original = getattr(owner, name)

    def heard(*args, **kwargs):
        hear(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, heard)


class Meter:
    """Hears what gradsan does in each step."""

    def __init__(self):
        from gradsan.core.pace import Pace
        from gradsan.pytorch.session.recorder import Recorder
        from gradsan.pytorch.session.watcher import Watcher
        from gradsan.reports import console

        self.pieces, self.checks, self.faults = [], set(), []
        self.resident = 0
        self.bare_seconds = None  # of the replays so far, while they are wanted
        self._graphs = {}
        precede(Watcher, "spent", self._on_piece)
        precede(Pace, "charge", self._on_charge)
        precede(console, "announce", self._on_news)
        precede(Recorder, "partitioned", self._on_graphs)
        precede(Recorder, "backward", self._on_backward)

    def _on_piece(self, watcher, graph, call, moment, seconds):
        # A check of backward alone also prepares during the forward pass.
        kind = "backward" if moment == "forward" and moment not in call.due else moment
        kind = "apart" if kind == "backward" and graph.joint and graph.joint.taped else kind
        self.pieces.append((kind, id(call.layer), seconds))
        self.checks.add(kind)
        if kind != "once":
            self.resident = max(self.resident, resident_bytes())

    def _on_charge(self, pace, expense, *cost):
        self.checks.add(expense.name.lower())

    def _on_news(self, entry):
        if getattr(entry, "verdict", None) == "fault":
            self.faults.append(entry.check)

    def _on_graphs(self, recorder, forward, backward):
        """The compiler is about to change them."""
        if backward is not None:
            graph = copy.deepcopy(backward.graph)
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
                node.target = torch.ops.aten.reshape.default  # Eager mode may choose other strides.
            self._graphs[recorder] = torch.fx.GraphModule(backward, graph)

    def _on_backward(self, recorder, compiled, args):
        if self.bare_seconds is not None:
            start = synchronized_time()
            with torch.no_grad():
                self._graphs[recorder].forward(*args)
            self.bare_seconds += synchronized_time() - start

    def take(self):
        """What it has heard since this was last asked."""
        if not self.checks:
            return {}
        heard = {"checks": sorted(self.checks), "pieces": self.pieces, "resident": self.resident}
        self.pieces, self.checks, self.resident = [], set(), 0
        return heard


@contextlib.contextmanager
def spoiling_an_operator(spoil):
    """The derivative of `log_softmax`, which the loss of each job has, in all but float64."""
    name, key = "_log_softmax_backward_data", "CUDA" if CUDA else "CPU"
    original = torch.library.get_kernel(f"aten::{name}", key)

    def kernel(keys, *args):
        result = original.call_boxed(keys, *args)
        return result if result.dtype == torch.float64 else spoil(result, PLANTED_ERROR)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl(name, kernel, key, with_keyset=True)
        yield


class Training:
    def __init__(self, job, words, meter):
        options = job.parse(words)
        self._model, self._differentiate, self._update = job.build(options)
        self.is_compiled = options.scope != "none"
        self._meter, self._count = meter, 0

    def _step(self):
        start = time.perf_counter()
        self._differentiate(self._count)
        self._update()
        seconds = synchronized_time() - start
        self._count += 1
        return {"seconds": seconds} | (self._meter.take() if self._meter else {})

    def _steps(self, seconds):
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            yield self._step()

    def compile(self):
        self._differentiate(0)

    def run(self, count):
        return [self._step() for _ in range(count)]

    def run_past(self, step, seconds):
        """Until a check after that step, which is the worst time for a fault to start."""
        wanted, records = {"backward", "apart"} if self.is_compiled else {"operators"}, []
        for record in self._steps(seconds):
            records.append(record)
            if self._count > step and wanted & {*record.get("checks", ())}:
                break
        return records + self.run(1)  # The next step may still bear some of the check's cost.

    def memory(self):
        return {
            "allocated": torch.cuda.max_memory_allocated() if CUDA else 0,
            "reserved": torch.cuda.max_memory_reserved() if CUDA else 0,
            "host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }

    def weights(self):
        return checksums(self._model.parameters())

    def repeats(self):
        """Whether one batch gives the same gradients each time."""
        seen = set()
        for _ in range(REPEATS):
            torch.manual_seed(0)
            self._differentiate(0)
            gradients = [one.grad for one in self._model.parameters() if one.grad is not None]
            seen.add(tuple(checksums(gradients)))
            self._model.zero_grad()
        return len(seen) == 1

    def report(self):
        from gradsan.pytorch.internals.interception import innermost_watch

        return innermost_watch().report.to_dict()

    def plant(self, most_steps, seconds):
        """Spoils a gradient from now on, and trains until that is reported."""
        fired, known, first = set(), len(self._meter.faults), self._count

        def spoil(gradient, size):
            fired.add(self._count)
            return scale(gradient, size) if self.is_compiled else gradient.mul_(1 + size)

        matrices = sorted(
            (one for one in self._model.parameters() if one.dim() > 1), key=torch.numel
        )
        shape = matrices[len(matrices) // 2].shape
        planted = spoiling(shape, spoil, PLANTED_ERROR)
        with planted if self.is_compiled else spoiling_an_operator(spoil):
            for _ in self._steps(seconds):
                if self._meter.faults[known:] or self._count - first >= most_steps:
                    break
        found = self._meter.faults[known:]
        return {"at": first, "steps": self._count - first, "by": found, "fired": len(fired)}

    def bare_replay(self):
        """The seconds for which one step's backward graphs run in eager mode, or else why not."""
        times = []
        try:
            for _ in range(REPEATS):
                self._meter.bare_seconds = 0.0
                self._step()
                times.append(self._meter.bare_seconds)
        except Exception as error:
            return repr(error)[:80]
        finally:
            self._meter.bare_seconds = None
        return min(times)


def main():
    role, job, *words = sys.argv[1:]
    clock, answers = Clock(), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def exchange(answer):
        with clock.stopped():
            print(json.dumps(answer), file=answers, flush=True)
            return json.loads(sys.stdin.readline() or "null")

    def wait_for_cap():
        synchronized_time()
        if (cap := exchange("ready")) is None:
            os._exit(1)
        if cap and CUDA:
            torch.cuda.set_per_process_memory_fraction(min(cap / torch.cuda.mem_get_info()[1], 1.0))
        return time.perf_counter()

    def first_call(graph, inputs):
        CompiledFxGraph.__call__ = original
        began.append(wait_for_cap())
        return original(graph, inputs)

    meter = Meter() if role == "watched" else None
    training = Training(importlib.import_module(f"bench.workloads.{job}"), words, meter)
    if role == "warm-up":
        with mock.patch("gradsan.pytorch.session.session.Session.attempt", return_value=None):
            training.compile()
        return
    # Inductor times some reductions anew in each process, and their variants sum in other orders.
    CachingAutotuner.benchmark_all_configs = lambda tuner, *_, **__: {tuner.launchers[0]: 0.0}
    began, original = [] if training.is_compiled else [wait_for_cap()], CompiledFxGraph.__call__
    CompiledFxGraph.__call__ = first_call if training.is_compiled else original
    (first,) = training.run(1)
    answer = [first | {"seconds": time.perf_counter() - began[0]}]
    while request := exchange(answer):
        answer = getattr(training, request[0])(*request[1:])
    if request is None:
        sys.exit(1)  # After a failure, gradsan does not wait for a trace on the host.


if __name__ == "__main__":
    main()
