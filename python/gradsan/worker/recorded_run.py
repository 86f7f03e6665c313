"""One process's part in a launch: its seeds, its record, and stopping after the plan's steps.

src/record/record.h lists the files. Nothing of PyTorch is imported before the script does so.
"""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import sys
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from gradsan.base.imports import when_imported
from gradsan.core.job import launchers_place, lives
from gradsan.core.native import Entry, encode_json
from gradsan.pytorch.backend import everywhere
from gradsan.pytorch.internals.hooks import compiles
from gradsan.worker.seeds import Seeds, process_name

_PAUSE_SECONDS = 0.02
# For a process that others wait for: they are interrupted first, so that they do not go on.
_HEAD_START_SECONDS = 0.3


class _Stop(SystemExit):
    """Unwinds the script, past its `except Exception`."""


class RecordedRun:
    """`end_watch` ends the process's watch, and hears whether that was stopped. It gives the graphs
    that it has seen, and whether it has run a kernel again."""

    def __init__(
        self, folder: Path, top: int, end_watch: Callable[[bool], tuple[list[Any], bool]]
    ) -> None:
        self._folder, self._top, self._end_watch = folder, top, end_watch
        self.plan: Entry = json.loads((folder / "plan").read_bytes())
        self._optimizers: list[int] = []
        self._living: weakref.WeakSet[Any] = weakref.WeakSet()  # of those
        self._groups = 0  # of parameters, in those optimizers as they were made
        self._record: Any = None
        self._is_known = self._has_ended = self._has_stopped = False
        if (folder / "stopped").exists():
            os._exit(0)
        if self.plan["change"]:
            everywhere.apply(self.plan["change"], is_probe=True)
        self._is_compared, place = self.plan["records"] == "updates", launchers_place()
        self._first_step = self._steps_of_earlier_processes()
        # The sides of a comparison start from the same seed, whatever launches them.
        leads = process_name() == "MainProcess" and not (place and place[0])
        is_script = os.getppid() == top and not place
        Seeds(self.plan["seed"], is_script=leads if self._is_compared else is_script)
        when_imported("torch", self._with_torch)
        compiles.when_dynamo_is_imported(self._with_dynamo)
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.end)
        atexit.register(self._save_exception)

    def _save_exception(self) -> None:
        """The one that is ending Python, if one is."""
        error = getattr(sys, "last_value", None)
        if isinstance(error, Exception) and not (self._folder / "stopped").exists():
            error = getattr(error, "inner_exception", error)  # of a compiler's own
            lines = [line.strip() for line in str(error).strip().splitlines()]
            # The last line has the cause where the message holds another process's traceback.
            said = " … ".join(lines[:1] + lines[1:][-1:])
            text = f"{type(error).__name__}: {said}".removesuffix(": ")
            (self._folder / f"{time.time_ns()}.error").write_text(text, "utf-8", "replace")

    def _steps_of_earlier_processes(self) -> int:
        """A comparison counts on from those that have ended, since this one may resume them."""
        files = self._folder.glob("*.reached") if self._is_compared else ()
        return max((one.stat().st_size for one in files if not lives(int(one.stem))), default=0)

    def _after_fork(self) -> None:
        self._is_known, self._first_step = False, self._steps_of_earlier_processes()

    def _with_torch(self, torch: ModuleType) -> None:
        seed_torch, initialise = torch.manual_seed, torch.optim.Optimizer.__init__
        if shift := self.plan["shift"]:

            @functools.wraps(seed_torch)
            def shifted(seed: Any) -> Any:
                return seed_torch((int(seed) + shift) % 2**63)

            vars(torch)["manual_seed"] = torch.random.manual_seed = shifted

        @functools.wraps(initialise)
        def note(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            self._optimizers.append(id(optimizer))
            if self._is_compared:
                self._on_compared_optimizer(optimizer)
            self._groups += len(optimizer.param_groups)
            self._announce()

        torch.optim.Optimizer.__init__ = note
        if self.plan["without_dropout"] or self.plan["in_float32"]:
            from gradsan.pytorch.comparing.rewrites import rewrite

            rewrite(self.plan)

    def _on_compared_optimizer(self, optimizer: Any) -> None:
        self._living.add(optimizer)
        if self.plan["nudges"] and not self._first_step:
            from gradsan.pytorch.comparing.nudging import nudge_weights

            nudge_weights(optimizer)

    def _with_dynamo(self, _: ModuleType) -> None:
        from gradsan.pytorch.internals.hooks import optimizers, scaling, training, transforms
        from gradsan.pytorch.recording.conditions import Conditions
        from gradsan.pytorch.recording.record import Record

        record = self._record = Record(
            self.plan, self._stem, self._optimizers, lambda: self._groups, self._stepped
        )
        plan: Entry = self.plan | {"moves": []} if self._is_compared else self.plan  # See Updates.
        self._conditions = Conditions(plan, self._optimizers.__len__)
        compiles.on_graphs(record.graphs.hear)
        compiles.around_frames(self._compiling)
        training.on_backward(record.backward)
        transforms.on_gradients(record.transformed)
        if not self._is_compared:
            optimizers.on_steps(record.given, record.done, insists=True)
            scaling.on_scaling(record.scaled)
            return
        from gradsan.pytorch.comparing.updates import Updates

        def step_of(optimizer: Any) -> int:
            return self._first_step + record.step_of(optimizer)

        def done(optimizer: Any) -> None:
            updates.done(optimizer)
            record.done(optimizer)

        updates = Updates(self.plan, self._stem, step_of, record.graphs.dtypes, self._living)
        training.on_backward(updates.passes.backward)
        optimizers.on_steps(updates.given, done, updates.starting, insists=True)
        scaling.on_scaling(updates.passes.scaled)
        scaling.never_skip_steps()

    def _compiling(self) -> contextlib.AbstractContextManager[None]:
        self._announce()
        return contextlib.nullcontext()

    def _announce(self) -> None:
        """From here on, the script is not stopped before this process has taken its steps."""
        if not self._is_known:
            (self._folder / f"{os.getpid()}.busy").touch()

    def _stem(self) -> Path:
        stem = self._folder / str(os.getpid())
        if not self._is_known:
            self._announce()
            self._is_known = True
            self._save(".who", self._who())
        return stem

    def _save(self, extension: str, content: Entry) -> None:
        partial = self._folder / f"{os.getpid()}.partial"
        partial.write_bytes(encode_json(content) + b"\n")
        partial.replace(partial.with_suffix(extension))

    def _who(self) -> Entry:
        from gradsan.pytorch.internals.hooks.groups import place_in_group
        from gradsan.pytorch.internals.hooks.replicas import file_of_store

        rank, ranks = place_in_group() or launchers_place() or (None, 1)
        self._rank = rank
        # A rank's arguments may hold a port, or a temporary folder.
        words = repr((process_name(), sys.argv[:1] if os.getppid() == self._top else sys.argv))
        kind = hashlib.sha256(words.encode()).hexdigest()[:16] if rank is None else f"rank{rank}"
        for turn in range(sys.maxsize):
            with contextlib.suppress(FileExistsError):
                (self._folder / f"{kind}-{turn}.key").touch(exist_ok=False)
                break
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or ranks)
        who = {"key": f"{kind}-{turn}", "rank": rank, "ranks": ranks, "parent": os.getppid()}
        return who | {"store": file_of_store(), "is_script": os.getppid() == self._top}

    def _stepped(self, steps: int, may_stop: bool) -> None:
        with open(self._folder / f"{os.getpid()}.steps", "ab") as tally:
            tally.write(b".")
        if self._is_compared and self._optimizers:
            steps += self._first_step
            (self._folder / f"{os.getpid()}.reached").write_bytes(b"." * steps)
        if steps >= (self.plan["eager_from"] or sys.maxsize):
            self._conditions.turn_eager()
        if steps < self.plan["steps"] or not may_stop:
            return
        self._stem()
        self.end(was_stopped=True)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if self._has_stopped:
            os._exit(0)  # The script has swallowed the request.
        self._has_stopped = True
        (self._folder / f"{os.getpid()}.done").touch()
        while self._folder.exists() and not (self._folder / "stopped").exists():
            time.sleep(_PAUSE_SECONDS)
        time.sleep(_HEAD_START_SECONDS * (os.getppid() != self._top))
        raise _Stop(0)

    def end(self, *, was_stopped: bool = False) -> None:
        """Saves what the process has learnt."""
        if self._has_ended or not (self._folder / f"{os.getpid()}.busy").exists():
            return
        self._has_ended = True
        graphs, has_rerun = self._end_watch(was_stopped)
        if self._record is None:
            return
        from gradsan.pytorch.internals.caches import cache_hits
        from gradsan.pytorch.internals.dynamo import compile_seconds

        self._stem()
        facts = self._conditions.facts | self._record.graphs.precision()
        facts |= {"steps": self._record.steps, "graphs": self._record.graphs.count}
        facts |= {"cache_hits": cache_hits(), "compile_seconds": compile_seconds()}
        facts |= {"rank": self._rank, "suspects": None, "has_rerun": has_rerun}
        facts["hooks"] = [site._asdict() for site in facts.get("hooks", ())]
        known = len(graphs) >= self._record.graphs.count
        facts["may_draw"] = not known or any(graph.may_draw for graph in graphs)
        if self.plan["suspects"]:
            from gradsan.pytorch.runners.cures import known_settings
            from gradsan.pytorch.session.suspects import suspects_of

            facts |= {"suspects": suspects_of(graphs), "settings": known_settings()}
        self._save(".facts", facts)
