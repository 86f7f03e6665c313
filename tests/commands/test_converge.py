"""`gradsan converge`: its verdicts, and that every arm gets the same fair trial."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from gradsan.base.errors import UsageError
from gradsan.commands import converge
from gradsan.core.native import EXECUTABLE
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.runners.arms import TrainingRunner
from gradsan.pytorch.runners.batches import Batches
from gradsan.pytorch.runners.training import Training
from gradsan.worker.job import Job

pytestmark = pytest.mark.slow

REGRESSION = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)

    def forward(self, x, y):
        hidden = self.first(x).tanh()
        if PLANTED and torch.compiler.is_compiling():
            hidden = 2 * hidden.detach() - hidden
        return (self.second(hidden) - y).square().mean()

def batches(device):
    while True:
        x = torch.randn(32, 8)
        yield x, x[:, :1] * x[:, 1:2] + x[:, 2:3]

def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.05)

def case(device):
    return Model(), next(batches(device))
"""
HEALTHY, HARMFUL = (f"PLANTED = {planted}\n{REGRESSION}" for planted in (False, True))

LAYERS = """
import torch
from torch.nn import BatchNorm1d, Dropout, Linear

def case(device):
    model = torch.nn.Sequential(Linear(4, 8), BatchNorm1d(8), Dropout(0.5), Linear(8, 3))
    return model.to(DTYPE), (torch.randn(16, 4).to(DTYPE),)
"""

# Compiled, the bias skips its rounding to bfloat16, as it does in Inductor's fused kernels.
OTHER_ROUNDING = """
import torch
COMPILE = {"backend": "eager"}

def step(weight, bias, x, y):
    if not torch.compiler.is_compiling():
        bias = bias.bfloat16().float()
    elif PLANTED:
        weight = 2 * weight.detach() - weight
    return (x @ weight + (bias - 100) - y).square().mean()

def optimizer(parameters):
    return torch.optim.SGD(parameters[:1], lr=0.5)

def case(device):
    torch.manual_seed(0)
    weight, bias = torch.zeros(4, 8), 100 + torch.randn(8) / 4
    data = 1 + torch.randn(32, 4) / 4, torch.randn(32, 8) / 4
    return step, (weight.requires_grad_(), bias.requires_grad_(), *data)
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "case.py").write_text(text)
        return str(tmp_path / "case.py")

    return write


def run(path, steps=10, seeds=2):
    options = {"case": path, "device": "cpu", "seed": 0, "steps": steps, "seeds": seeds}
    return converge.main(Job("converge", options))


def arms(report):
    return {arm["name"]: arm for arm in report["convergence"]["arms"]}


@pytest.mark.every_torch
@pytest.mark.long
def test_a_healthy_model_trains_the_same_and_compiles_once_an_arm(write, monkeypatch):
    train, graphs, before = TrainingRunner.train, torch._dynamo.utils.counters["stats"], []

    def counting(runner, **plan):
        before.append(graphs["unique_graphs"])
        return train(runner, **plan)

    monkeypatch.setattr(TrainingRunner, "train", counting)
    report = run(write(HEALTHY), steps=40, seeds=3)
    convergence = report["convergence"]
    assert (report["verdict"], convergence["verdict"]) == ("pass", "same")
    assert not convergence["one_batch"] and convergence["steps"] == list(range(0, 41, 4))
    assert graphs["unique_graphs"] - before[0] == 2
    eager = arms(report)["eager"]["losses"]
    assert len({curve[0] for curve in eager}) == 3 and all(c[-1] < c[0] for c in eager)
    for name in ("compiled", "cured"):
        assert [c[0] for c in arms(report)[name]["losses"]] == [c[0] for c in eager]
        torch.testing.assert_close(arms(report)[name]["losses"], eager, rtol=1e-4, atol=0)


@pytest.mark.real_process
def test_a_harmful_fault_trains_worse(cli, write):
    result = cli("converge", write(HARMFUL), "--device", "cpu", "--steps", 60)
    convergence = result.report["convergence"]
    assert (result.status, result.report["verdict"], convergence["verdict"]) == (
        1,
        "fault",
        "worse",
    )
    assert convergence["interval"][0] > convergence["yardstick"]
    assert arms(result.report)["cured"]["verdict"] == "same"
    assert "compiled trains worse" in result.stdout


@pytest.fixture
def without_cures(monkeypatch):
    """No variant is compiled, and each gives the report of the case as it is."""
    monkeypatch.setattr(TrainingRunner, "check", lambda self, **plan: self._checked.report())


@pytest.mark.long
def test_an_arm_that_only_rounds_otherwise_is_not_worse(write, without_cures):
    report = run(write(f"PLANTED = False\n{OTHER_ROUNDING}"), seeds=3)
    convergence = report["convergence"]
    assert convergence["verdict"] == "undecided" and convergence["interval"][0] > 0.1
    assert convergence["yardstick"] == pytest.approx(convergence["effect"], rel=0.1)
    assert any("does not count as worse" in note for note in report["notes"])


def test_harm_on_top_of_another_rounding_is_worse(write, without_cures):
    report = run(write(f"PLANTED = True\n{OTHER_ROUNDING}"), seeds=3)
    assert report["convergence"]["verdict"] == "worse"
    assert not any("rounding alone may be behind" in note for note in report["notes"])


def test_a_step_that_refuses_float64_is_judged_with_a_warning(write, without_cures):
    refusing = OTHER_ROUNDING.replace(
        "    if not", "    assert x.dtype == torch.float32\n    if not"
    )
    report = run(write(f"PLANTED = True\n{refusing}"), seeds=3)
    assert report["convergence"]["verdict"] == "worse"
    assert any("rounding alone may be behind" in note for note in report["notes"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("optimizer", ["SGD", "LBFGS"])
def test_training_without_rounding_keeps_dtypes_and_updates_buffers(write, dtype, optimizer):
    more = f"""
def batches(device):
    return [(torch.randn(16, 4, dtype=DTYPE, requires_grad=True),) for _ in range(5)]

def optimizer(parameters):
    return torch.optim.{optimizer}(parameters, lr=0.02)
"""
    training = Training(
        load_case(write(f"import torch\nDTYPE = {dtype}\n{LAYERS}{more}")), "cpu", 0, 3
    )
    model = training.program.function
    before = model[0].weight.clone()
    [(_, loss)] = training.run(model, [3], rounds=False)
    assert 0 < abs(training.held_out_loss(rounds=False) - loss) < 0.05 * loss
    assert training.held_out_loss() == loss
    assert {t.dtype for t in (*model.parameters(), model[1].running_mean)} == {dtype}
    assert model[1].running_mean.any() and not torch.equal(model[0].weight, before)


def test_an_interrupted_run_keeps_its_curves(write, tmp_path):
    # Batches are drawn once a seed, so the second long draw means that the first seed is done.
    waiting = f"""{HEALTHY}
import pathlib, time
endless, long_draws = batches, []

def batches(device):
    for count, batch in enumerate(endless(device)):
        long_draws.extend([count] * (count == 15))
        if len(long_draws) == 2:
            pathlib.Path({str(tmp_path / "waiting")!r}).touch()
            time.sleep(600)
        yield batch
"""
    saved = tmp_path / "report.json"
    command = [
        EXECUTABLE,
        "converge",
        write(waiting),
        "--device=cpu",
        "--steps=10",
        "--json",
        saved,
    ]
    with subprocess.Popen(command, env={**os.environ, "GRADSAN_PYTHON": sys.executable}) as process:
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    report = json.loads(saved.read_text(encoding="utf-8"))
    assert (report["complete"], report["verdict"]) == (False, "inconclusive")
    assert [list(map(len, arm["losses"])) for arm in arms(report).values()] == [[11]] * 4


@pytest.mark.long
def test_without_batches_or_a_loss_the_report_says_so(write):
    report = run(write(f"import torch\nDTYPE = torch.float32\n{LAYERS}"))
    assert report["convergence"]["one_batch"] and report["convergence"]["verdict"] != "worse"
    assert all(any(part in note for note in report["notes"]) for part in ("scalar", "is random"))


def test_a_compiled_arm_that_raises_is_inconclusive(write):
    refusing = 'def refuse(module, examples):\n    raise OSError\nCOMPILE = {"backend": refuse}\n'
    report = run(write(refusing + HEALTHY))
    assert (report["verdict"], report["convergence"]["verdict"]) == ("inconclusive", "undecided")
    assert "compiled training raised" in report["reason"]


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("def batches(device):\n    return []", "yields nothing"),
        ("def batches(device):\n    yield torch.ones(32, 8)", "tuples of arguments"),
        ("def batches(device):\n    yield torch.ones(32, 7), None", "cannot be multiplied"),
        ("def optimizer(parameters):\n    pass", "must return an optimizer"),
        ("def optimizer(parameters):\n    return 1 / 0", "ZeroDivisionError"),
        ("def case(device):\n    return (lambda *batch: batch[0]), given", "nothing to train"),
    ],
)
def test_mistakes_in_the_case_are_named(write, addition, message):
    fixed = "given = next(batches('cpu'))\ndef case(device):\n    return Model(), given\n"
    with pytest.raises(UsageError, match=message):
        run(write(f"{HEALTHY}{fixed}{addition}"))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_evaluation_leaves_no_trace_and_the_default_optimizer_learns(write, dtype):
    training = Training(
        load_case(write(f"import torch\nDTYPE = torch.{dtype}\n{LAYERS}")), "cpu", 0, 50
    )
    model = training.program.function

    def curve(checkpoints):
        training.restore()
        torch.manual_seed(0)
        return dict(training.run(model, checkpoints))

    often, once = curve(range(51)), curve([50])
    assert often[50] == once[50] < often[0]
    assert model[1].num_batches_tracked == 50 and model[2].training


def test_a_perturbation_is_one_rounding(write):
    case = load_case(write(f"import torch\nDTYPE = torch.bfloat16\n{LAYERS}"))
    training = Training(case, "cpu", 0, 1)
    weight = training.program.function[0].weight
    before = weight.detach().float()
    training.perturb(0)
    assert 0 < (weight.float() - before).abs().max() <= 2**-6 * before.abs().max()


def numbered(numbers):
    return ((torch.tensor([float(number)]),) for number in numbers)


def drawn(batches, count):
    return [int(batch[0]) for batch in itertools.islice(batches, count)]


@pytest.mark.parametrize(
    ("numbers", "trained", "held_out"),
    [
        (itertools.count(), list(range(6)), [12, 13]),
        (range(3), [0, 1, 0, 1, 0, 1], [2]),
        (itertools.cycle(range(3)), [0, 1, 0, 1, 0, 1], [2]),
        ([7, 7], [7] * 6, [7]),
    ],
)
def test_held_out_batches_are_never_trained_on(numbers, trained, held_out):
    batches = Batches(Program(torch.sin, (torch.ones(1),)), numbered(numbers), steps=6)
    assert (drawn(batches.training(), 6), drawn(batches.held_out(), 99)) == (trained, held_out)
    assert batches.is_one_batch == (trained[0] in held_out)


def test_a_step_that_overwrites_its_batch_spoils_no_other():
    batches = Batches(Program(torch.sin, (torch.ones(1),)), numbered(range(3)), steps=6)
    next(batches.training())[0].add_(5)
    assert drawn(batches.training(), 1) == [0]


@pytest.mark.parametrize(
    ("input_needs_gradient", "in_its_place"),
    [
        (False, lambda weight: ()),
        (False, lambda weight: (None,)),
        (False, lambda weight: (weight,)),
        (False, lambda weight: (torch.randn(2, requires_grad=True),)),
        (True, lambda weight: (torch.ones(2, requires_grad=True),)),
    ],
)
def test_weights_that_are_arguments_stay_in_place(input_needs_gradient, in_its_place):
    def data():
        return torch.randn(2, requires_grad=input_needs_gradient)

    weight = torch.ones(2, requires_grad=True)
    source = [(data(), *in_its_place(weight), label) for label in range(5)]
    batches = Batches(Program(lambda x, w, label: x @ w, (data(), weight, 9)), source, steps=3)
    assert [id(tensor) for tensor in batches.weights()] == [id(weight)]
    x, w, label = next(batches.training())
    assert torch.equal(x, source[0][0]) and w is weight and label == 0


def test_only_the_same_tensor_is_aliased_within_a_batch():
    x = torch.randn(4)
    program = Program(torch.nn.Bilinear(4, 4, 1), (x, x))
    for source, aliased in (([(x, x)], True), ([(x, x.clone())], False)):
        first, second = next(Batches(program, source, 1).training())
        assert (first is second) == aliased


def test_batches_that_are_all_overruled_are_no_evidence():
    def fresh():
        return tuple(torch.randn(4, requires_grad=True) for _ in range(2))

    batches = Batches(Program(torch.dot, fresh()), (fresh() for _ in range(20)), 10)
    assert batches.is_one_batch and batches.overruled == [0, 1]


def test_a_loss_that_never_moves_decides_nothing(write):
    report = run(write(HEALTHY.replace("lr=0.05", "lr=0.0")))
    assert report["convergence"]["verdict"] == "undecided"
    assert any("never moved" in note for note in report["notes"])
