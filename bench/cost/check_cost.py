"""What the checks cost on a GPU once the program is compiled, in steps and in peak memory.

python -m bench check_cost bench/workloads/gpt2.py bench/workloads/resnet50.py
"""

import argparse
import statistics
import time

import torch

from bench.harness import alone_on_the_gpu
from bench.harness.spoil import scale, spoiling
from gradsan.core.compare import RunKind
from gradsan.core.judge import Ledger
from gradsan.core.memory import store_sizes
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.session.case_check import STEPS
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session


def measure(work, repeats):
    """The median seconds, and the peak bytes."""
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), torch.cuda.max_memory_allocated()


def report_on(path):
    program = load_case(path).program("cuda", 0)
    args, kwargs = program.arguments()
    policy = Policy(program.leaves.name_of)
    policy.moments = set()
    session = Session(Ledger("check", path), policy)

    def step():
        program.leaves.forget_gradients()
        compiled(*args, **kwargs).backward()

    with listening(session):
        compiled = program.compiler.compile()
        step()
    with alone_on_the_gpu():
        plain, plain_peak = measure(step, 30)
        policy.moments = {"forward", "backward"}
        first, _ = measure(step, 1)
        checked, peak = measure(step, 9)
        report = session.ledger.report()
        ran = {check["name"]: check["runs"] for check in report["checks"] if check["ran"]}
        print(f"{path} on {torch.cuda.get_device_name()}, torch {torch.__version__}")
        print(f"  a compiled step: {plain * 1e3:.1f} ms, {plain_peak / 2**20:.0f} MiB")
        print(
            f"  backward and forward: {(checked - plain) / plain:.1f} steps "
            f"({first:.1f} s the first time), {peak / plain_peak:.2f} times the memory; "
            f"{report['verdict']}, ran {ran}"
        )
        print(f"  snapshots on the host: {store_sizes().mapped / 2**20:.0f} MiB")
        with spoiling(list(program.leaves.values())[-3].shape, scale, 0.25):
            step()
        print(f"  with one gradient scaled by 1.25: {session.ledger.report()['verdict']}")

        def trace():
            policy.moments, policy.graphs[0].traced = {"once"}, False
            step()
            session.check_waiting()

        for name, work in (
            ("trace", trace),
            ("eager", lambda: EagerReference(program, STEPS).sample(RunKind.FLOAT64)),
        ):
            seconds, peak = measure(work, 2)
            print(
                f"  {name}: {seconds / plain:.0f} steps, {peak / plain_peak:.1f} times the memory",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    for case in parser.parse_args().cases:
        report_on(case)
