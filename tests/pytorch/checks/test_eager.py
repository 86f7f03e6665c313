"""What only the `eager` check can see. Each fault is planted where Dynamo traces the program."""

import pytest
import torch
from torch import nn
from torch.compiler import is_compiling

import gradsan

# These faults lie before any backend, so the quickest one will do.
QUICK = {"backend": "aot_eager"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(function, *args):
    return gradsan.check(function, args, compile=QUICK)


def weights(count=64):
    return torch.randn(count, requires_grad=True)


def notes_of(report):
    return [tensor.note for tensor in report.tensors if tensor.verdict != "pass"]


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("wrong", [False, True])
def test_values_on_a_threshold_excuse_no_other_fault(trained, wrong):
    def step(w, score):
        return w * (score >= 0.5) * (1.5 if wrong and is_compiling() else 1)

    score = (torch.randint(5, (64,)) / 4).requires_grad_(trained)
    assert check(step, weights(), score).verdict == ("fault" if wrong else "pass")


def test_a_near_tie_that_flips_is_excused():
    def step(w):
        # One rounding more, as a fused kernel might make.
        return (w * (1 + 2**-23 if is_compiling() else 1) > 0.7) * w

    assert check(step, torch.tensor([0.7, 0.9], requires_grad=True)).verdict == "pass"


class Clock:
    step = 0


def test_a_fault_on_the_third_call_of_a_program_that_counts_on_a_class():
    inner = torch.compile(lambda w, late: w * (2 if late and is_compiling() else 1), **QUICK)

    def step(w):
        Clock.step += 1
        return inner(w, Clock.step == 3)

    report = gradsan.check(step, (weights(),))
    assert [(finding.verdict, finding.step) for finding in report.findings] == [("fault", 2)]
    assert Clock.step == 0


def test_a_lost_update_of_a_parameter_is_a_fault():
    class Averaging(nn.Linear):
        def forward(self, x):
            if not is_compiling():
                self.bias.data.lerp_(x.mean(0), 1e-3)
            return super().forward(x)

    report = check(Averaging(4, 4), torch.randn(8, 4))
    assert report.verdict == "fault" and report.findings[0].tensor == "bias (change)"


def test_another_dtype_is_a_warning():
    report = check(lambda w: w.sin().to(torch.float64 if is_compiling() else w.dtype), weights())
    assert (report.verdict, notes_of(report)) == ("warn", ["it is float64, not float32"])


def test_an_output_that_becomes_the_input_is_a_warning():
    def step(w, x):
        return w.sin(), x if is_compiling() else x.clone()

    report = check(step, weights(), torch.randn(4))
    assert (report.verdict, notes_of(report)) == ("warn", ["it shares an input's memory"])


def test_zeros_in_place_of_no_gradient_are_noted():
    heads = torch.compile(lambda used, idle: (used.tanh(), idle.tanh()), **QUICK)
    report = gradsan.check(lambda used, idle: heads(used, idle)[0], (weights(), weights()))
    assert report.verdict == "pass" and any("as for idle." in note for note in report.notes)


@torch.compile(**QUICK)
def helper(x):
    return x.sin()


def test_a_module_that_calls_a_compiled_function_is_run_as_it_is():
    class Caller(nn.Linear):
        def forward(self, x):
            return helper(super().forward(x)) * (2 if is_compiling() else 1)

    report = gradsan.check(Caller(4, 4), (torch.randn(8, 4),))
    assert report.verdict == "pass" and "ran as it is" in report.notes[0]
