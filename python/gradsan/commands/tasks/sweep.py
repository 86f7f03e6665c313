"""Small bfloat16 programs that map where split rounding occurs.

A producer makes rows of logits, which its bias moves by a common offset. A normaliser turns them
into a loss that ignores the offset.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import conv2d, layer_norm, linear

from gradsan.base.errors import describe_failure
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.pytorch.internals.forking import share_machine
from gradsan.pytorch.program.case import choose_device
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.worker.job import Job

OFFSETS = (0, 10, 100, 1000)
_BATCH, _SIDE, _FEATURES, _CLASSES = 4, 8, 16, 128
_ROWS = _BATCH * _SIDE * _SIDE


def _convolved(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    images = x.view(_BATCH, _SIDE, _SIDE, _FEATURES).movedim(-1, 1)
    return conv2d(images, weight[..., None, None], bias).movedim(1, -1).flatten(0, 2)


# Each takes the input, two weights and the bias.
PRODUCERS: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "conv": lambda x, u, _, bias: _convolved(x, u, bias),
    "linear": lambda x, u, _, bias: linear(x, u, bias),
    "scaled": lambda x, u, _, bias: linear(x, u, bias) / 0.7,
    "sum": lambda x, u, v, bias: linear(x, u, bias / 2) + linear(x, v, bias / 2),
    "mixture": lambda x, u, v, bias: 0.9 * (x @ u.T) + 1.1 * (x @ v.T) + bias.bfloat16(),
}


def _by_hand(logits: Tensor, labels: Tensor, level: Tensor) -> Tensor:
    """Shifted by a known level instead of each row's maximum, so one loop over a row is enough."""
    shifted = logits - level
    return shifted.exp().sum(1, keepdim=True).log() - shifted.gather(1, labels)


# Each takes float32 logits, a label for each row, and a number near the logits.
NORMALISERS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "softmax": lambda z, labels, _: z.softmax(1).gather(1, labels),
    "log_softmax": lambda z, labels, _: -z.log_softmax(1).gather(1, labels),
    "log_softmax_by_hand": _by_hand,
    "logsumexp": lambda z, labels, _: z.logsumexp(1, keepdim=True) - z.gather(1, labels),
    "layer_norm": lambda z, labels, _: layer_norm(z, (_CLASSES,)).gather(1, labels) ** 3,
}


def _program(producer: str, normaliser: str, device: str, seed: int) -> Program:
    produce, normalise = PRODUCERS[producer], NORMALISERS[normaliser]

    def loss(
        x: Tensor, u: Tensor, v: Tensor, bias: Tensor, labels: Tensor, level: Tensor
    ) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            logits = produce(x, u, v, bias)
        return normalise(logits.float(), labels, level).mean()

    # Drawn on the CPU, so that every device gets the same numbers.
    seed_everything(seed)
    weights = [0.45 * torch.randn(_CLASSES, _FEATURES) for _ in range(2)]
    leaves = [leaf.to(device).requires_grad_() for leaf in (*weights, torch.randn(_CLASSES))]
    x, labels = torch.randn(_ROWS, _FEATURES), torch.randint(_CLASSES, (_ROWS, 1))
    arguments = (x.to(device), *leaves, labels.to(device), torch.zeros(1, device=device))
    return Program(loss, arguments, seed=seed)


@torch.no_grad()
def _shift(program: Program, producer: str, offset: int) -> None:
    (x, u, v, bias, _, level), _ = program.arguments()
    bias += offset
    level += PRODUCERS[producer](x, u, v, bias).mean()


def _cell(report: Entry) -> Entry:
    deciding = [tensor for tensor in report["tensors"] if tensor["verdict"] == report["verdict"]]
    worst: Entry = max(deciding, key=lambda tensor: tensor["error"] or 0, default={})
    return {
        "verdict": report["verdict"],
        "error": worst.get("error"),
        "floor": worst.get("floor"),
        "reason": report.get("reason"),
    }


def sweep(producer: str, normaliser: str, device: str, seed: int) -> Iterator[Entry]:
    """The `backward` check's result at each of OFFSETS, all from one compile."""
    program = _program(producer, normaliser, device, seed)
    policy = Policy(program.leaves.name_of, ["backward"])
    policy.measured_hazards = 0
    session = Session(Ledger("audit", producer), policy)
    with program.preserved(), listening(session):
        compiled = program.compiler.compile()
        for offset in OFFSETS:
            session.ledger = Ledger("audit", producer)
            try:
                next(
                    program.steps(compiled, 1, functools.partial(_shift, program, producer, offset))
                )
            except Exception as error:
                session.ledger.mark_inconclusive(describe_failure(error))
            if not any(graph.backward_checks for graph in policy.graphs):
                session.ledger.mark_inconclusive("No backward graph was checked.")
            yield _cell(session.ledger.report())


def main(job: Job) -> Entry:
    share_machine(job.scratch)
    job.progress("compiling and checking", compiled=True)
    options = job.options
    device, seed = choose_device(options["device"]), options["seed"] or 0
    return {"cells": list(sweep(options["producer"], options["normaliser"], device, seed))}
