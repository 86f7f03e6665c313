"""The `kernel` check on operators of Liger-Kernel and flash-linear-attention. It needs a GPU.

    python -m bench library_kernels [NAME...]

Each operator gets a process of its own. After an alarm, the reproducer runs without gradsan.
"""

import argparse
import concurrent.futures
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F

import gradsan

ROWS, WIDTH, VOCABULARY, LENGTH = 500, 768, 4000, 200


def normal(*shape, scale=1.0, mean=0.0, dtype=torch.bfloat16):
    return (mean + scale * torch.randn(shape, device="cuda")).to(dtype).requires_grad_()


def rows():
    return normal(ROWS, WIDTH).clone()


def gain():
    return normal(WIDTH, scale=0.1, mean=1.0)


def labels():
    return torch.randint(VOCABULARY, (ROWS,), device="cuda")


def head():
    return rows(), normal(VOCABULARY, WIDTH, scale=0.03), labels()


def logits():
    return normal(ROWS, VOCABULARY).clone()


def heads():
    return normal(2, LENGTH, 4, 64)


def decay(*shape):
    return F.logsigmoid(normal(*shape, mean=3.0))


def rotations():
    angles = torch.rand(1, LENGTH, 32, device="cuda").repeat(1, 1, 2)
    return angles.cos().bfloat16(), angles.sin().bfloat16()


def liger(name):
    return getattr(importlib.import_module("liger_kernel.transformers.functional"), f"liger_{name}")


def fla(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"fla.{module}"), name)


def layer(name, *args, **keywords):
    return fla(f"modules.{name}")(*args, **keywords).to("cuda", torch.bfloat16)


OPERATORS = {
    "liger-rms-norm": lambda: liger("rms_norm")(rows(), gain(), 1e-6),
    "liger-add-rms-norm": lambda: liger("fused_add_rms_norm")(rows(), rows(), gain(), 1e-6),
    "liger-layer-norm": lambda: liger("layer_norm")(rows(), gain(), gain(), 1e-6),
    "liger-poly-norm": lambda: liger("poly_norm")(rows(), normal(3), normal()),
    "liger-dyt": lambda: liger("dyt")(rows(), normal(1, scale=0.1, mean=0.5), gain(), gain()),
    "liger-swiglu": lambda: liger("swiglu")(rows(), rows()),
    "liger-geglu": lambda: liger("geglu")(rows(), rows()),
    "liger-relu-squared": lambda: liger("relu_squared")(rows()),
    "liger-softmax": lambda: liger("softmax")(rows()),
    "liger-sparsemax": lambda: liger("sparsemax")(rows()),
    "liger-rope": lambda: liger("rope")(
        heads().clone().transpose(1, 2), heads().clone().transpose(1, 2), *rotations()
    ),
    "liger-cross-entropy": lambda: liger("cross_entropy")(logits(), labels()),
    "liger-linear-cross-entropy": lambda: liger("fused_linear_cross_entropy")(*head()),
    "liger-token-losses": lambda: liger("fused_linear_cross_entropy")(*head(), reduction="none"),
    "liger-kl-div": lambda: liger("kl_div")(logits().log_softmax(1), logits().detach().softmax(1)),
    "liger-jsd": lambda: liger("jsd")(logits().log_softmax(1), logits().detach().log_softmax(1)),
    "fla-rms-norm": lambda: layer("RMSNorm", WIDTH)(rows()),
    "fla-gated-norm": lambda: layer("FusedRMSNormGated", WIDTH)(rows(), rows()),
    "fla-l2-norm": lambda: layer("L2Norm")(heads()),
    "fla-cross-entropy": lambda: layer("FusedCrossEntropyLoss")(logits(), labels()),
    "fla-convolution": lambda: layer("ShortConvolution", 256, 4, activation=None)(
        normal(2, LENGTH, 256)
    ),
    "fla-recurrent-hgrn": lambda: fla("ops.hgrn.fused_recurrent_hgrn")(
        normal(2, LENGTH, 256), decay(2, LENGTH, 256)
    ),
    "fla-recurrent-gla": lambda: fla("ops.gla.fused_recurrent_gla")(
        heads(), heads(), heads(), decay(2, LENGTH, 4, 64)
    ),
    "fla-chunk-retention": lambda: fla("ops.retention.chunk_retention")(heads(), heads(), heads()),
    "fla-attention": lambda: fla("ops.attn.parallel_attn")(heads(), heads(), heads()),
}


def check(name):
    torch.manual_seed(0)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        with gradsan.watch(kernels=True, dump=folder, on_finding=lambda _: None) as watch:
            outputs = OPERATORS[name]()
            outputs = outputs if isinstance(outputs, tuple) else [outputs]
            outputs = [one for one in outputs if one is not None and one.requires_grad]
            torch.autograd.backward(outputs, [torch.randn_like(one) for one in outputs])
        report, case = watch.report, Path(folder, "case.py")
        words = [report.verdict, report.coverage.get("kernels"), *report.notes]
        words += [one.mechanism for one in report.findings]
        words += [f"{one.name}: error {one.error}, floor {one.floor}" for one in report.tensors]
        if case.exists():
            alone = subprocess.run([sys.executable, case], capture_output=True, text=True)
            words.append(f"without gradsan: {alone.stdout.strip() or alone.stderr[-300:]}")
    print(f"{time.perf_counter() - start:.0f} s;", *words)


def launch(name, seconds):
    command = ["timeout", str(seconds), sys.executable, __file__, "--here", name]
    done = subprocess.run(command, capture_output=True, text=True)
    failure = f"status {done.returncode}: {done.stderr.strip()[-300:]}"
    print(f"{name}: {failure if done.returncode else done.stdout.strip()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(OPERATORS))
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--seconds", type=int, default=300, help="the limit of each operator")
    parser.add_argument("--here", action="store_true", help="check one, in this process")
    options = parser.parse_args()
    if options.here:
        return check(options.names[0])
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: launch(name, options.seconds), options.names))


if __name__ == "__main__":
    main()
