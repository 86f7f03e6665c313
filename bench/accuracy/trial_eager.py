"""Trains each of the trial's architectures for three steps in eager mode, under a watch.

python -m bench trial_eager --device cuda --jobs 16 [NAME...]

Each is healthy. Where two plain runs give the same weights, the watched one must too.
"""

import argparse
import collections
import functools
import multiprocessing
import time
import traceback

import torch

import gradsan
from bench.workloads.trial_programs import PROGRAMS


def train(name, device):
    torch.manual_seed(0)
    model, arguments = PROGRAMS[name]()
    model, arguments = model.to(device), [one.to(device) for one in arguments]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for _ in range(3):
        model(*arguments).backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.cat([one.detach().flatten() for one in model.parameters()])


def try_one(name, device):
    try:
        plain, again, start = train(name, device), train(name, device), time.perf_counter()
        with gradsan.watch(on_finding=lambda _: None) as watch:
            weights = train(name, device)
    except Exception:
        return name, "raised", traceback.format_exc()[-600:]
    report, seconds = watch.report.to_dict(), time.perf_counter() - start
    is_changed = torch.equal(plain, again) and not torch.equal(plain, weights)
    wrong = [(one["name"], one["error"]) for one in report["tensors"] if one["verdict"] != "pass"]
    said = [report["reason"], *(one["message"] for one in report["findings"]), *wrong[:3]]
    counts = "{judged} of {gradients}".format(**report["coverage"])
    text = f"{counts} in {seconds:.1f} s {' '.join(map(str, filter(None, said)))}"
    return name, "changed" if is_changed else report["verdict"], text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    options, totals = parser.parse_args(), collections.Counter()
    work = functools.partial(try_one, device=options.device)
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for name, verdict, text in pool.imap_unordered(work, options.names or PROGRAMS):
            print(name, verdict, text, flush=True)
            totals[verdict] += 1
    print(dict(totals))


if __name__ == "__main__":
    main()
