"""Pairs of ways to run train.py. `2:` asks for two ranks, and `&&` parts processes in turn."""

import shlex
import sys
from pathlib import Path

TRAIN = Path(__file__).with_name("train.py")

HEALTHY = [
    ("", "accumulate=4"),
    ("", "2:"),
    ("", "2: fsdp"),
    ("tied", "2: tied fsdp fused"),
    ("", "2: split"),
    ("2: split", "2: tensor-parallel"),
    ("", "2: flat"),
    ("", "fused transposed wrapped"),
    ("equal-layers", "equal-layers fused renumbered"),
    ("encoder", "encoder accumulate=2 wrapped"),
    ("encoder dropout=0.1", "encoder dropout=0.1 accumulate=2"),
    ("dropout=0.1", "dropout=0.1 checkpoint"),
    ("dropout=0.1 bf16", "dropout=0.1 checkpoint accumulate=2 compile"),
    ("dropout=0.1 checkpoint", "dropout=0.1 checkpoint accumulate=2"),
    ("dropout=0.1 compile", "dropout=0.1 accumulate=2"),
    ("", "autocast"),
    ("", "bf16"),
    ("bf16", "bf16 accumulate=4"),
    ("bf16 fused", "bf16 fused-step"),
    ("autocast", "2: autocast"),
    ("", "scaler=20"),
    ("scaler=8", "scaler=20 fused-step"),
    ("", "bf16 masters"),
    ("sgd", "bf16 keeps-masters"),
    ("sgd", "bf16 fetches"),
    ("sgd", "sgd sparse"),
    ("lora", "2: lora fsdp"),
    ("warm-up=10000", "warm-up=10000 fused-step"),
    ("shrinks", "2: shrinks fsdp"),
    ("lr=1e-3", "lr=1e-3 decay=0 shrinks"),
    ("skips-layer", "skips-layer fused"),
    ("", "closure"),
    ("", "in-backward"),
    ("lbfgs", "lbfgs accumulate=2"),
    ("", "compile fused-step"),
    ("", "bf16 masters checkpoint compile"),
    ("", "stop=3 && resume"),
    ("lora", "2: lora stop=2 && lora resume"),
    ("unseeded", "2: unseeded accumulate=2"),
]
# Each with the pattern that tells it, and its first step.
FAULTY = [
    ("", "accumulate=4 mean-of-means", "other-gradients", 0),
    ("bf16", "bf16 accumulate=4 mean-of-means", "other-gradients", 0),
    ("dropout=0.1", "dropout=0.1 accumulate=4 mean-of-means", "other-gradients", 0),
    ("", "2: mean-of-means", "other-gradients", 0),
    ("", "2: bypass", "ranks-disagree", 0),
    ("", "loss-times=1.026", "scaled-gradients", 0),
    ("clip=0.1", "2: split clip=0.1", "scaled-gradients", 0),
    ("autocast", "autocast accumulate=2 times=1.05", "scaled-gradients", 0),
    ("tied", "2: tied untied fsdp", "untied-weights", 0),
    ("", "detach", "missing-gradients", 0),
    ("", "once", "scaled-gradients", 2),
    ("autocast", "autocast once", "scaled-gradients", 2),
    ("logs", "logs accumulate=2 loss-times=2", "scaled-gradients", 0),
    ("", "unshifted", "other-gradients", 0),
    ("", "never-clears", "other-gradients", 1),
    ("lora", "lora wrong-lora", "scaled-gradients", 1),
    ("dropout=0.1", "dropout=0.1 checkpoint forgets-generator", "other-gradients", 0),
    ("dropout=0.1", "dropout=0.1 eval", "other-dropout", 0),
    ("", "lr=0.0028", "other-settings", 0),
    ("bf16", "bf16 lr=0.0028", "other-settings", 0),
    ("", "decay=0", "other-settings", 0),
    ("warm-up=100", "warm-up=25", "other-settings", 1),
    ("sgd", "sgd shrinks", "other-updates", 0),
    ("skips-layer", "skips-layer keeps-zeros", "zero-for-no-gradient", 1),
    ("dropout=0.1", "dropout=0.1 plain-attention accumulate=2", "other-dropout", 0),
    ("lr=1e-5 autocast", "lr=1e-5 bf16", "updates-rounded-away", 0),
    ("", "adam", "other-optimizer", 0),
    ("normalised", "normalised fused", "update-depends-on-layout", 0),
    ("", "stop=3 && resume forgets-state", "lost-optimizer-state", 3),
]
WARNINGS = ("keeps-zeros", "plain-attention", "lr=1e-5")  # The other pairs are faults.
# Each with a part of the reason.
INCOMPARABLE = [
    ("", "seed=1", "start from different weights"),
    ("noise", "noise accumulate=2", "draw different random numbers"),
    ("shuffles", "shuffles data=1", "seem to draw different batches"),
    ("", "frozen", "A trains head.weight, for which B has no matching parameter"),
    ("rare-steps", "rare-steps", "has taken no step"),
    ("shrinks", "shrinks stop=3 && shrinks resume", "From step 3 on"),
    ("stop=1", "stop=1 loss-times=2", "by 100% in the gradient of"),
    ("numpy-noise", "numpy-noise accumulate=2", "draw different random numbers"),
    ("", "stop=3", "B ends before step 3"),
    ("sgd clip=0.1", "clips-in-place=0.1", "B's optimizer clips the gradients inside its step"),
    ("sgd clip=0.1", "clips-in-place=0.1 own-code autocast", "B's optimizer clips"),
    ("sgd loss-times=100", "clips-in-place=20 loss-times=100", "B's optimizer clips"),
    ("clips-in-place=10", "clips-in-place=20", "to 10 inside its step, and B's to 20"),
    (
        "clips-in-place=10",
        "clips-in-place=10 by-value",
        "by norm inside its step, and B's by value",
    ),
    ("clips-on-the-fly=0 clip=0.1", "clips-on-the-fly=0.1", "B's optimizer clips"),
    ("clips-on-the-fly=0.1", "sgd clip=0.1 accumulate=2", "A's optimizer clips the gradients"),
    ("", "by-hand", "In B, no optimizer took a step"),
]


def command(way):
    def one(words):
        launcher = "-m torch.distributed.run --standalone --nproc-per-node=2" * ("2:" in words)
        parts = (shlex.quote(sys.executable), launcher, shlex.quote(str(TRAIN)))
        return " ".join([*filter(None, parts), *words.replace("2:", "").split()])

    return " && ".join(map(one, way.split("&&")))
