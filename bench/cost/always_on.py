"""What `gradsan run` costs six jobs, and how soon it reports a fault that starts late.

python -m bench always_on [--eager] [--small] [--rows ROW,...] [JOB...]

The rows are `spare`, with memory to spare, and `full`, with a cap of which the plain job needs 97%.
`control` sets a second plain process beside the first, which shows how far two processes differ.

All jobs first compile side by side, to fill the caches. Then one process runs at a time. The
watched and the plain one take turns of a few steps, and their clocks stand still in between. The
watched one then trains on to step 1,000, and is given a lasting fault right after its next check.
It needs transformers, timm and torchvision.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import HARNESS

DRIVEN = HARNESS / "driven.py"
SMALL_LM = "--layers 2 --dim 64 --vocab 256 --batch 2 --seq 32"
# The largest come last, when the processes of the others have ended.
JOBS = {
    "language": "architectures language",
    "vision": "architectures vision",
    "segmentation": "architectures segmentation",
    "vocabulary": "lm --layers 4 --dim 768 --vocab 128256 --batch 4 --seq 2048",
    "blocks": "lm --layers 16 --dim 1024 --vocab 32000 --batch 8 --seq 2048 "
    "--scope block --ac full",
    "0.9B": "lm --layers 12 --dim 2048 --vocab 32000 --batch 6 --seq 2048",
}
ROWS = ("spare", "full", "control")
FULLNESS = 0.97
FIRST_STEPS, SETTLING_STEPS = 3, 18
TURN_SECONDS, LEAST_TURN, LEAST_TURNS = 0.1, 4, 10
PATIENCE_STEPS, WANTED_DELAY = 2000, 400  # steps
GIB = 2**30


class StoppedError(Exception):
    pass


class Process:
    """A driven.py. It is stopped if it has not answered by its `deadline`."""

    def __init__(self, options, job, name, role, *, is_watched):
        self.log, self.report = (options.logs / f"{job}-{name}.{kind}" for kind in ("log", "json"))
        self.report.unlink(missing_ok=True)
        words = JOBS[job].split()
        if options.small:
            words += SMALL_LM.split() if words[0] == "lm" else ["--small"]
        words += ["--scope", "none"] * options.eager
        watcher = ["-m", "gradsan", "run", "--json", self.report] * is_watched
        workers = max(len(os.sched_getaffinity(0)) // 4, 1) if role == "warm-up" else 1
        threads = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": str(workers)}
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, *watcher, DRIVEN, role, *words],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | threads,
            )
        self.deadline = time.monotonic() + options.limit
        self.steps = []  # the record of each

    def answer(self):
        output = self._process.stdout
        while not select.select([output], [], [], 0.5)[0]:
            if self._process.poll() is not None:
                raise StoppedError(self.last_error())
            if time.monotonic() > self.deadline:
                self._process.kill()
                raise StoppedError("stopped at the time limit")
        if not (line := output.readline()):
            raise StoppedError(self.last_error())
        return json.loads(line)

    def last_error(self):
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["no output"]
        return "died: " + ([line for line in lines if "Error" in line] or lines)[-1][:200]

    def _write(self, message):
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{json.dumps(message)}\n".encode())

    def _send(self, message):
        self._write(message)
        return self.answer()

    def ask(self, *request):
        return self._send(request)

    def begin(self, cap):
        self.steps += self._send(cap)
        self.run(SETTLING_STEPS - 1)

    def run(self, count):
        """Returns the numbers of those steps."""
        self.steps += self.ask("run", count)
        return range(len(self.steps) - count, len(self.steps))

    def end(self, *, in_good_order=False):
        """Returns its status."""
        if in_good_order:
            self._write([])
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(self.deadline - time.monotonic(), 1))
        self._process.kill()
        return self._process.wait()


def warm_up(options, job):
    """One after the other, so that both get the same choices of the autotuner."""
    for name in ("watched", "plain"):
        process = Process(options, job, f"warm-up-{name}", "warm-up", is_watched=name == "watched")
        # With its checks off, the watched one ends with no verdict.
        if process.end() not in (0, 3):
            print(f"{job}: the {name} warm-up {process.last_error()}", flush=True)


# ---- From the steps' records to figures ----


def checked_among(steps):
    """With their neighbours, which prepare a check and recover from it."""
    checked = [number for number, one in enumerate(steps) if "checks" in one]
    return {near for one in checked for near in (one - 1, one, one + 1) if 0 <= near < len(steps)}


def mean_seconds(steps, numbers):
    return statistics.fmean(steps[number]["seconds"] for number in numbers)


def with_interval(values):
    """Their mean, and half of its 95% interval by Student's t."""
    if len(values) < 3:
        return math.nan, math.nan
    t = 1.96 + 2.4 / (len(values) - 1) + 3 / (len(values) - 1) ** 2
    return statistics.fmean(values), t * statistics.stdev(values) / math.sqrt(len(values))


def unchecked_cost(plain, other, turns):
    """The first step of a turn finds cold caches, and is left out."""
    checked, ratios = checked_among(other), []
    for theirs, ours in turns:
        if unchecked := [number for number in ours[1:] if number not in checked]:
            ratios.append(mean_seconds(other, unchecked) / mean_seconds(plain, theirs[1:]) - 1)
    return with_interval(ratios)


def share_of_checks(steps, window):
    """By the clock: what the checked steps in the window took beyond unchecked ones."""
    checked = checked_among(steps)
    if not (unchecked := [number for number in window if number not in checked]):
        return math.nan
    return mean_seconds(steps, window) / mean_seconds(steps, unchecked) - 1


def seconds_of(kind, steps):
    """Of one check of each graph and layer, by their medians. None if there was none."""
    by_layer = collections.defaultdict(collections.Counter)
    for number, step in enumerate(steps):
        for own, layer, seconds in step.get("pieces", ()):
            if own == kind:
                by_layer[layer][number] += seconds
    return sum(statistics.median(one.values()) for one in by_layer.values()) or None


def in_steps(seconds, step):
    return "-" if seconds is None else f"{seconds / step:.1f} ({1000 * seconds:.0f} ms)"


def costs_of_checks(plain, steps, step):
    # The weights are also scanned in further steps, for as long as that is cheap.
    idle = (k for k, one in enumerate(steps) if {*one.get("checks", ())} <= {"scans"})
    first = next((k for k in idle if k >= FIRST_STEPS), len(steps))
    held = sum(one["seconds"] for one in steps[:first]) - (first - FIRST_STEPS) * step
    held -= sum(one["seconds"] for one in plain[:FIRST_STEPS])
    in_graphs = sum(piece[2] for one in steps[:first] for piece in one.get("pieces", ()))
    later, rounds = steps[first:], []
    for one in later:
        if "operators" in one.get("checks", ()):
            rounds.append(one["seconds"] - step - sum(piece[2] for piece in one["pieces"]))
    forward = seconds_of("forward", later) or seconds_of("forward", steps[first - 1 : first])
    figures = {
        "A periodic check, in plain steps": in_steps(seconds_of("backward", later), step),
        "  with a collective or custom operator": in_steps(seconds_of("apart", later), step),
        "  of forward": in_steps(forward, step),
        "  a round of `operator` and `update`": "-",
        "The first checks hold the job up": f"{held:.1f} s in {first} steps",
        "  with those of graphs": f"{in_graphs:.1f} s",
    }
    if rounds:
        text = f"{in_steps(statistics.median(rounds), step)}, at most {max(rounds) / step:.1f}"
        figures["  a round of `operator` and `update`"] = text
    return first, figures


def time_added(steps, first, unchecked):
    """The long run is from one check to another, past those that come as the step doubles."""
    mean, half = unchecked
    is_compiled = any(one.get("pieces") for one in steps)
    kinds, early = ({"backward", "apart"}, 257) if is_compiled else ({"operators"}, 1023)
    checks = [k for k, one in enumerate(steps[:-1]) if kinds & {*one.get("checks", ())}]
    late = [k + 2 for k in checks if k > early]
    window = range(late[0], late[-1]) if len(late) > 1 else range(first, len(steps))
    share, whole = (share_of_checks(steps, one) for one in (window, range(first, len(steps))))
    total = f"{(1 + mean) * (1 + share) - 1:+.2%} ± {half:.2%}"
    return {
        "Added to a long run": total if len(late) > 1 else "TOO FEW STEPS",
        "  by unchecked steps": f"{mean:+.2%} ± {half:.2%}",
        "  by checks": f"{share:+.2%} in steps {window.start}-{window.stop - 1}",
        "  by checks, the early ones too": f"{whole:+.2%} in steps {first}-{len(steps) - 1}",
    }


def memory_used(plain, own, later):
    def beside(size, key):
        return f"{size / GIB:.1f} GiB, {size / plain[key]:.2f} times" if size else "-"

    return {
        "Peak device memory": beside(own["allocated"], "allocated"),
        "  reserved": beside(own["reserved"], "reserved"),
        "Peak host memory": beside(own["host"], "host"),
        "  in periodic checks": beside(max([0, *(k.get("resident", 0) for k in later)]), "host"),
    }


def verdict_of(report):
    coverage = report["coverage"]
    found = {f"{one['check']}: {one['mechanism']}" for one in report["findings"]}
    why = "; ".join(sorted(found)) or report.get("reason")
    return f"{report['verdict']}, {coverage['judged']} of {coverage['gradients']} judged" + (
        f" ({why})" if why else ""
    )


def trace_in(report, steps):
    runs = [one for one in report["checks"] if one["name"] == "trace"]
    seconds = sum(
        piece[2] for one in steps for piece in one.get("pieces", ()) if piece[0] == "once"
    )
    reasons = {one["reason"] for one in runs if one.get("reason")}
    reasons = "; ".join(reasons | {one for one in report.get("notes", ()) if "trace check" in one})
    text = f"ran on {sum(one['ran'] for one in runs)} of {len(runs)}, {seconds:.1f} s"
    return f"{text} ({reasons})" if reasons else text if runs else "-"


def delay_of(fault):
    if not fault["fired"]:
        return "the fault could not be planted"
    found = f"{fault['steps']} steps" if fault["by"] else f"NOT WITHIN {fault['steps']} steps"
    return f"{found} from step {fault['at']}" + "".join(f", by {one}" for one in fault["by"][:1])


# ---- Measuring ----


class Plain:
    """The plain job, which serves all rows."""

    def __init__(self, process, seconds):
        self.process = process
        process.begin(0)
        self.memory = process.ask("memory")
        self.step = statistics.median(one["seconds"] for one in process.steps[FIRST_STEPS:])
        self._turn = max(round(TURN_SECONDS / self.step), LEAST_TURN)
        self._turns = max(round(seconds / (2 * self._turn * self.step)), LEAST_TURNS)
        self._weights = None  # after as many turns as each row takes

    def take_turns(self, other):
        """Returns the numbers of both sides' steps in each."""
        turns = []
        for turn in range(self._turns):
            order = -1 if turn % 2 else 1
            turns.append([one.run(self._turn) for one in (self.process, other)[::order]][::order])
            if len(self.process.steps) == SETTLING_STEPS + self._turns * self._turn:
                self._weights = self.process.ask("weights")
        timed = [self.process.steps[k]["seconds"] for theirs, _ in turns for k in theirs[1:]]
        self.step = statistics.median(timed)
        return turns

    def compare_weights(self, other):
        if other.ask("weights") == self._weights:
            return f"the same after {len(other.steps)} steps"
        repeats = self.process.ask("repeats")
        return "OTHERS, although the job repeats" if repeats else "the job does not repeat"


def measure(options, plain, process, row, figures):
    """Fills in the figures as they come, since the process may die."""
    process.begin(int(plain.memory["reserved"] / FULLNESS) if row == "full" else 0)
    turns, steps = plain.take_turns(process), process.steps
    unchecked = unchecked_cost(plain.process.steps, steps, turns)
    figures["A plain step"] = f"{1000 * plain.step:.1f} ms"
    figures["The weights"] = plain.compare_weights(process)
    if row == "control":
        figures["  by unchecked steps"] = "{:+.2%} ± {:.2%}".format(*unchecked)
        return
    try:
        if options.steps:
            steps += process.ask("run_past", options.steps, options.seconds)
    finally:
        first, costs = costs_of_checks(plain.process.steps, steps, plain.step)
        figures |= costs | time_added(steps, first, unchecked)
    figures |= memory_used(plain.memory, process.ask("memory"), steps[first:])
    report = process.ask("report")
    figures |= {"The verdict": verdict_of(report), "`trace`": trace_in(report, steps)}
    if options.steps:
        seconds = max(options.seconds, 1.5 * WANTED_DELAY * plain.step)
        fault = process.ask("plant", PATIENCE_STEPS, seconds)
        figures["From a lasting fault to its report"] = delay_of(fault)
    if row == "spare" and not options.eager:
        bare = process.ask("bare_replay")
        bare = bare if isinstance(bare, str) else in_steps(bare, plain.step)
        figures["The bare replay, in plain steps"] = bare
    figures["`trace`"] = trace_in(process.ask("report"), steps)
    if options.await_trace:
        process.end(in_good_order=True)
        figures["`trace`"] = trace_in(json.loads(process.report.read_bytes()), steps)


def print_table(job, columns):
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    rows = [[job, *columns]]
    rows += [[name, *(one.get(name, "") for one in columns.values())] for name in names]
    widths = [min(max(map(len, column)), 44) for column in zip(*rows, strict=True)]
    for row in rows:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)


def run_job(options, job, processes):
    columns, plain = {row: {} for row in options.rows}, None
    for row, figures in columns.items():
        start = time.monotonic()
        processes["plain"].deadline = processes[row].deadline = start + options.limit
        try:
            plain = plain or Plain(processes["plain"], options.turns)
            measure(options, plain, processes[row], row, figures)
        except Exception as error:  # The other rows are still worth their time.
            figures["STOPPED"] = repr(error)
        processes[row].end()
        figures["This row took"] = f"{time.monotonic() - start:.0f} s"
    processes["plain"].end()
    records = {name: one.steps for name, one in processes.items()}
    (options.logs / f"{job}-steps.json").write_text(json.dumps(records))
    print_table(job, columns)


def run_group(options, jobs):
    """Their processes import and trace side by side, and then wait."""
    with contextlib.ExitStack() as stack:
        started = {job: {} for job in jobs}
        for job, processes in started.items():
            for name in ("plain", *options.rows):
                role = "plain" if name in ("plain", "control") else "watched"
                processes[name] = Process(options, job, name, role, is_watched=role == "watched")
                stack.callback(processes[name].end)
        for job, processes in started.items():
            for name, process in processes.items():
                try:
                    process.answer()
                except StoppedError as error:
                    print(f"{job}, {name}: {error}", flush=True)
        for job, processes in started.items():
            run_job(options, job, processes)


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    add("--rows", type=lambda text: text.split(","), default="spare,full", help="with commas")
    add("--eager", action="store_true", help="compile nothing")
    add("--small", action="store_true", help="toy sizes, one job at a time, to try it on a CPU")
    add("--turns", type=float, default=8, help="seconds for which the two processes take turns")
    add(
        "--steps",
        type=int,
        help="before the fault: 1,000, or 2,000 with --eager. With 0, a row ends after the turns",
    )
    add("--seconds", type=float, default=300, help="the most for those, and for finding the fault")
    add("--limit", type=float, default=900, help="seconds for each row, and for each start")
    add("--await-trace", action="store_true", help="on the host, for up to GRADSAN_TIME_LIMIT")
    add("--warm", action="store_true", help="the caches are filled already")
    add("--logs", type=Path, help="a folder for each process's output, report and steps")
    options = parser.parse_args()
    if options.steps is None:
        options.steps = 2000 if options.eager else 1000
    if unknown := ({*options.jobs} - {*JOBS}) | ({*options.rows} - {*ROWS}):
        parser.error(f"unknown: {', '.join(unknown)}")
    return options


def main():
    options, start = parse(), time.monotonic()
    jobs = [job for job in JOBS if job in (options.jobs or JOBS)]
    groups = [[job] for job in jobs] if options.small else [jobs]
    with tempfile.TemporaryDirectory() as scratch:
        options.logs = (options.logs or Path(scratch)).resolve()
        options.logs.mkdir(parents=True, exist_ok=True)
        if not (options.eager or options.warm):
            with concurrent.futures.ThreadPoolExecutor(len(groups[0])) as pool:
                list(pool.map(lambda job: warm_up(options, job), jobs))
            print(f"The caches were filled in {time.monotonic() - start:.0f} s.\n", flush=True)
        for group in groups:
            run_group(options, group)
    print(f"All took {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
