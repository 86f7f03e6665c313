"""The step time of eager, aot_eager, emulate_precision_casts and the pin, against Inductor's.

    python -m bench pin [--device cpu] [--batch N] [CASE.py...]

A step is forward and backward. Inductor is timed twice: its second row shows the method's noise.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.harness import WORKLOADS

CASES = [str(WORKLOADS / f"{name}.py") for name in ("segmentation_head", "resnet50", "gpt2")]
SLOW_TO_COMPILE = ("inductor", "emulate_precision_casts", "pin")


def prepare(path, options):
    """The program and its variants."""
    import torch._inductor.config

    from gradsan.pytorch.backend.backend import Backend
    from gradsan.pytorch.program.case import choose_device, load_case
    from gradsan.pytorch.program.compiler import Variant
    from gradsan.pytorch.program.program import Program

    # Launch settings that were tuned while other processes shared the GPU must not be kept.
    torch._inductor.config.autotune_local_cache = False
    program = load_case(path).program(choose_device(options.device), seed=0)
    if options.batch:
        args = tuple(arg[: options.batch].clone() for arg in program.arguments()[0])
        program = Program(program.function, args, None, program.compiler.given)
    return program, {
        "inductor": Variant(),
        "inductor again": Variant(),
        "eager": None,
        "aot_eager": Variant("aot_eager"),
        "emulate_precision_casts": Variant(options={"emulate_precision_casts": True}),
        "pin": Variant(Backend()),
    }


def fill_caches(path, name, options):
    """Compiles one variant, and gives the number of values that it pinned."""
    from torch._dynamo.utils import counters

    program, variants = prepare(path, options)
    before = counters["gradsan"]["pinned"]
    with program.preserved():
        next(program.steps(program.compiler.compile(variants[name]), 1))
    return counters["gradsan"]["pinned"] - before


def compare(path, pinned, options):
    from bench.harness.rules import step_time_ratio
    from gradsan.pytorch.runners.timing import measure_costs
    from gradsan.pytorch.tensors.machine import environment

    program, variants = prepare(path, options)
    with program.preserved():
        costs = measure_costs(
            program, variants, lambda _: None, seconds=options.seconds, most_rounds=400
        )
    plain, where = costs["inductor"].step_seconds, environment(program.device)
    print(f"\n{Path(path).stem}: {pinned} values pinned; {len(plain)} rounds;", end=" ")
    print(f"torch {where['torch']}, {where['device_name']}")
    for name, cost in costs.items():
        if cost.failure or not plain:
            print(f"  {name:24} {cost.failure or 'has nothing to be compared with'}")
            continue
        timing = step_time_ratio(plain, cost.step_seconds)
        print(
            f"  {name:24} {1e3 * statistics.median(cost.step_seconds):9.3f} ms  "
            f"×{timing.ratio:.4f} ({timing.low:.4f} to {timing.high:.4f})  "
            f"{(cost.peak_memory_bytes or 0) / 2**20:8.1f} MiB",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--device")
    parser.add_argument("--batch", type=int, help="keep only this many rows of each argument")
    parser.add_argument("--seconds", type=float, default=10, help="of timing, for each case")
    parser.add_argument("--jobs", type=int, default=max(os.cpu_count() * 2 // 3, 1))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # A graph that comes from a cache is not partitioned, so its pins would go uncounted.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            compiles = {
                (path, name): pool.submit(fill_caches, path, name, options)
                for path in options.cases
                for name in SLOW_TO_COMPILE
            }
        for path in options.cases:
            if error := compiles[path, "pin"].exception():
                print(f"\n{Path(path).stem}: the pin did not compile: {error}", flush=True)
            else:
                compare(path, compiles[path, "pin"].result(), options)


if __name__ == "__main__":
    main()
