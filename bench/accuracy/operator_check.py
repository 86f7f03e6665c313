"""The `operator` check over PyTorch's own operator samples.

python -m bench operator_check [--device cuda] [--jobs N] [--samples N] [--twice] [NAME...]

Each sample takes one backward pass under a watch, from a random tangent. With --twice, a second
pass differentiates the first. The results must be those of a plain run, bit for bit. Each sample
that does not pass gets a line. PyTorch's samples need the package `expecttest`.
"""

import argparse
import collections
import functools
import multiprocessing
import warnings

import torch
from torch.utils._pytree import tree_leaves

import gradsan

DTYPES = (torch.float32, torch.bfloat16)


@functools.cache
def operators():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if op.supports_autograd}


def samples_of(op, device, dtype, most):
    """Spread over all that it has, with the largest among them."""
    torch.manual_seed(0)
    found = list(op.sample_inputs(device, dtype, requires_grad=True))
    found.sort(key=lambda one: -sum(leaf.numel() for leaf in leaves_of(one)))
    return found[:: -(-len(found) // most)] if found else []


def leaves_of(sample):
    given = tree_leaves((sample.input, sample.args, sample.kwargs))
    return [one for one in given if torch.is_tensor(one) and one.requires_grad]


def differentiated(outputs, leaves, *, creates_graph=False):
    tangents = [torch.randn_like(one).requires_grad_(creates_graph) for one in outputs]
    found = torch.autograd.grad(
        outputs, leaves, tangents, create_graph=creates_graph, allow_unused=True
    )
    found = [one.to_dense() for one in found if one is not None]
    if creates_graph:
        found += differentiated([one for one in found if one.requires_grad], leaves + tangents)
    return found


def gradients(op, sample, twice):
    torch.manual_seed(0)
    outputs = op.op(sample.input, *sample.args, **sample.kwargs)
    outputs = tree_leaves(sample.output_process_fn_grad(outputs))
    outputs = [one.to_dense() for one in outputs if torch.is_tensor(one) and one.requires_grad]
    found = differentiated(outputs, leaves_of(sample), creates_graph=twice)
    return [one.detach() for one in (*outputs, *found)]


def are_equal(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return all(((a == b) | (a.isnan() & b.isnan())).all() for a, b in pairs)


def check_one(name, device, most, twice):
    op, rows = operators()[name], []
    for dtype in DTYPES:
        is_supported = dtype in op.supported_backward_dtypes(device)
        for sample in samples_of(op, device, dtype, most) if is_supported else ():
            run = functools.partial(gradients, op, sample, twice)
            try:
                plain, again = run(), run()
            except Exception:
                continue
            with gradsan.watch(on_finding=lambda _: None) as watch:
                try:
                    is_same = are_equal(run(), plain) or not are_equal(plain, again)
                except Exception as error:
                    is_same = print(f"{name}: {error!r}"[:300])
            report = watch.report
            verdict = report.verdict if is_same else "changed"
            errors = [
                f"{one.error:.2g} ({one.floor:.2g})"
                for one in report.tensors
                if one.verdict != "pass" and one.error
            ]
            said = [
                f"{one.mechanism}: {one.message.rpartition('called with ')[2]}"
                for one in report.findings
            ]
            rows.append(
                (str(dtype), verdict, f"{report.reason or ''}{said[:1] or ''} {errors[:2]}")
            )
    return name, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--samples", type=int, default=4, help="of each operator and dtype")
    parser.add_argument("--twice", action="store_true", help="take second derivatives too")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    work = functools.partial(
        check_one, device=options.device, most=options.samples, twice=options.twice
    )
    totals = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(
        options.jobs, warnings.simplefilter, ["ignore"]
    ) as pool:
        for name, rows in pool.imap_unordered(work, options.names or operators(), 4):
            totals.update(row[:2] for row in rows)
            odd = collections.Counter(row for row in rows if row[1] != "pass")
            for (dtype, verdict, text), count in odd.items():
                print(
                    f"{name} {dtype.removeprefix('torch.')} {verdict} ×{count}: {text}"[:400],
                    flush=True,
                )
    for (dtype, verdict), count in sorted(totals.items()):
        print(dtype, verdict, count)


if __name__ == "__main__":
    main()
