"""`check` over PyTorch's own operator samples: the largest of each differentiable operator.

PYTHONPATH=python python bench/operator_samples.py --device cuda --jobs 16 [--every N] [NAME...]

Every sample is meant to be healthy. Each that does not pass gets a line. PyTorch's samples need the
package `expecttest`.
"""

import argparse
import collections
import multiprocessing
import os
import signal
import warnings

DTYPES = ("bfloat16", "float32")


def operators():
    from torch.testing._internal import common_methods_invocations as samples

    # Dynamo gives up on the wrapper that seeds the random operators.
    samples.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    return {op.full_name: op for op in samples.op_db if op.supports_autograd}


def largest_sample(op, device, dtype):
    import torch
    from torch.utils._pytree import tree_leaves

    def size(sample):
        leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
        return sum(leaf.numel() for leaf in leaves if torch.is_tensor(leaf) and leaf.requires_grad)

    return max(op.sample_inputs(device, dtype, requires_grad=True), key=size)


def check_one(name, dtype, device):
    import torch

    import gradsan

    op = operators()[name]
    sample = largest_sample(op, device, getattr(torch, dtype))

    def program(first, args, kwargs):
        return op.op(first, *args, **kwargs)

    report = gradsan.check(program, (sample.input, sample.args, sample.kwargs))
    wrong = [
        f"{one.name} by {one.check}: error {one.error}, floor {one.floor}"
        for one in report.tensors
        if one.verdict in ("warn", "fault")
    ]
    return report.verdict, report.reason or "; ".join(wrong)


def out_of_time(*_):
    raise TimeoutError


def guarded(job):
    *case, limit = job
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, out_of_time)
    signal.alarm(limit)
    try:
        return *case[:2], *check_one(*case)
    except Exception as error:
        return *case[:2], "none", repr(error)[:200]
    finally:
        signal.alarm(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth case")
    parser.add_argument("--limit", type=int, default=120, help="seconds for each case")
    options = parser.parse_args()
    cases = [
        (name, dtype, options.device, options.limit)
        for name, op in operators().items()
        for dtype in DTYPES
        if name in (options.names or [name])
        and f"torch.{dtype}" in map(str, op.supported_backward_dtypes(options.device))
    ][:: options.every]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    verdicts = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for name, dtype, verdict, why in pool.imap_unordered(guarded, cases):
            verdicts[verdict] += 1
            if verdict != "pass":
                print(f"{verdict}: {name}, {dtype}: {why}", flush=True)
    print(f"{len(cases)} cases:", ", ".join(f"{n} {word}" for word, n in verdicts.most_common()))


if __name__ == "__main__":
    main()
