"""Faults planted in the real pipeline of healthy bfloat16 models."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from planting import aten, decomposed_as, first_row_zeroed, scaled, spoiling
from torch import nn

import gradsan


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(24, 40), nn.GELU(), nn.Linear(40, 10))
        self.faint = nn.Parameter(torch.randn(7))

    def forward(self, x, labels):
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(self.body(x), labels) + 1e-6 * self.faint.sin().sum()


def check_classifier(**keywords):
    torch.manual_seed(0)
    return gradsan.check(Classifier(), (torch.randn(32, 24), torch.randint(10, (32,))), **keywords)


def wrong(report):
    return {tensor.name: tensor for tensor in report.tensors if tensor.verdict != "pass"}


@pytest.mark.slow
def test_the_model_is_healthy():
    report = check_classifier()
    assert report.verdict == "pass"
    assert {check.name for check in report.checks if check.ran} == {
        "backward",
        "forward",
        "trace",
        "eager",
    }


@pytest.mark.every_torch
def test_a_gradient_scaled_by_a_tenth():
    report = check_classifier(compile=spoiling((40, 24), scaled(1.1)))
    assert report.verdict == "fault"
    assert list(wrong(report)) == ["body.0.weight"]
    tensor = wrong(report)["body.0.weight"]
    assert tensor.check == "backward"
    assert tensor.error == pytest.approx(0.1, abs=0.005)
    assert tensor.norm_ratio == pytest.approx(1.1, abs=0.01)
    assert [finding.tensor for finding in report.findings] == ["body.0.weight"]


def test_a_gradient_scaled_by_two_percent_is_a_warning():
    assert check_classifier(compile=spoiling((40, 24), scaled(1.025))).verdict == "warn"


def test_one_row_zeroed():
    report = check_classifier(compile=spoiling((40, 24), first_row_zeroed))
    assert report.verdict == "fault"
    assert list(wrong(report)) == ["body.0.weight"]


@pytest.mark.long
def test_a_flipped_sign_in_a_tiny_gradient():
    report = check_classifier(compile=spoiling((7,), scaled(-1.0)))
    assert report.verdict == "fault"
    assert wrong(report)["faint"].cosine == pytest.approx(-1)


def test_a_wrong_loss_with_right_gradients():
    """In a watched job, only `forward` looks at what the compiled forward pass returns."""

    def plant(graph):
        for node in graph.find_nodes(op="call_function", target=aten.sin.default):
            node.target = aten.tanh.default

    compiled = torch.compile(lambda w: w.sin().sum(), options={"post_grad_custom_post_pass": plant})
    with gradsan.watch(on_finding=lambda _: None) as watch:
        compiled(torch.linspace(1, 3, 8, requires_grad=True)).backward()
    assert [(one.check, one.verdict) for one in watch.report.findings] == [("forward", "fault")]


class DeepNetwork(nn.Module):
    """Amplifies rounding so much that its eager gradients are mostly noise."""

    def __init__(self):
        super().__init__()
        layers = [(nn.Linear(16, 16), nn.BatchNorm1d(16), nn.ReLU()) for _ in range(24)]
        self.body = nn.Sequential(*(part for layer in layers for part in layer), nn.Softplus())

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.body(x).float().square().mean()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_wrong_decomposition_in_a_deep_batch_norm_network():
    def wrong_derivative(gradient, x, beta, threshold):
        return gradient * torch.sigmoid(0.5 * x)

    torch.manual_seed(0)
    model, arguments = DeepNetwork(), (torch.randn(32, 16),)
    healthy = gradsan.check(model, arguments)
    assert healthy.verdict == "pass"
    assert any("a whole step cannot show" in (check.reason or "") for check in healthy.checks)

    with decomposed_as(aten.softplus_backward.default, wrong_derivative):
        report = gradsan.check(model, arguments)
    assert report.verdict == "fault"
    assert report.findings[0].check == "trace"
    assert wrong(report)["body.0.weight"].check == "trace"


@pytest.mark.slow
@pytest.mark.parametrize(("by_four", "verdict"), [(False, "fault"), (True, "inconclusive")])
def test_a_draw_that_a_replay_may_not_repeat_accuses_nothing(by_four, verdict):
    def noisy(w):
        return (w * torch.rand_like(w)).sin().sum()

    weight = torch.randn(64, requires_grad=True)
    with (
        mock.patch("gradsan.pytorch.checks.backward.draws_by_four", return_value=by_four),
        torch._functorch.config.patch(activation_memory_budget=0.0),
        gradsan.watch(on_finding=lambda _: None) as watch,
    ):
        torch.compile(noisy, **spoiling((64,), scaled(2)))(weight).backward()
    assert watch.report.verdict == verdict
