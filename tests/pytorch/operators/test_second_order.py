"""A backward that is itself differentiated must have the derivative that its slope gives."""

import pytest
import torch
import torch.nn.functional as F
from eager import assert_all_judged, only_finding, spoiled, train, watched
from penalties import RIGHT, WRONG, function, penalized, swish_and_its_gate
from torch import nn

from gradsan.core.memory import Room
from gradsan.pytorch.operators.second_order import judging

pytestmark = pytest.mark.every_torch


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("name", WRONG)
def test_a_function_that_takes_a_saved_value_for_a_constant(name, kernels):
    finding = only_finding(watched(penalized, WRONG[name], kernels=kernels))
    assert (finding["verdict"], finding["mechanism"]) == ("fault", "wrong-second-derivative")
    assert (finding["kernel"], finding["step"]) == ("Custom", 0)
    assert {"first.weight", "first.bias"} <= set(finding["tensors"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_second_derivative_passes(name, dtype):
    assert_all_judged(watched(lambda: penalized(RIGHT[name], dtype=dtype)), 3)


@pytest.mark.parametrize("name", ["input", "statistic", "nested", "surrogate"])
def test_a_right_function_passes_where_kernels_are_run_again(name):
    assert_all_judged(watched(penalized, RIGHT[name], kernels=True), 3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*WRONG, *(f"right {one}" for one in RIGHT)])
def test_on_the_thread_of_a_gpu(name):
    activation = WRONG.get(name) or RIGHT[name.removeprefix("right ")]
    report = watched(lambda: penalized(activation, device="cuda"), repeats=False)
    if name in WRONG:
        assert only_finding(report)["mechanism"] == "wrong-second-derivative"
    else:
        assert_all_judged(report, 3)


@pytest.mark.parametrize("gap", [5, 20, 30, 40, 60, 200])
@pytest.mark.parametrize("squash", [lambda x: x.softmax(1), torch.sigmoid, torch.tanh])
def test_a_saturated_activation_passes(squash, gap):
    lead = gap * (2 * torch.eye(8)[0] - 1) / 2
    assert_all_judged(watched(penalized, lambda x: squash(x + lead)), 3)


def test_half_precision_may_round_a_difference_onto_a_threshold():
    def job():
        weights = nn.ParameterDict({"x": torch.tensor([8.75, 1.0]).bfloat16()})

        def loss():
            miss = F.huber_loss(weights["x"], torch.tensor([0.068, 0.0]).bfloat16(), delta=8.698)
            return torch.autograd.grad(miss, weights["x"], create_graph=True)[0].sum()

        return train(loss, weights, 1)

    assert not [one for one in watched(job)["findings"] if one["check"] == "operator"]


@pytest.mark.parametrize("weight", [None, 0.0])
def test_a_second_derivative_that_nothing_takes_is_no_fault(weight):
    assert_all_judged(watched(lambda: penalized(WRONG["intermediate"], weight=weight)), 3)


@pytest.mark.parametrize("how", ["hvp", "vhp"])
@pytest.mark.parametrize(("kinds", "verdict"), [(RIGHT, "pass"), (WRONG, "fault")])
def test_a_product_with_the_hessian(kinds, verdict, how):
    def job():
        product = getattr(torch.autograd.functional, how)
        return product(lambda x: kinds["statistic"](x).sin().sum(), *torch.randn(2, 16, 8))

    assert watched(job)["verdict"] == verdict


def test_a_tangent_that_cannot_be_read_raises_nothing_in_the_job():
    def job():
        weight = nn.Parameter(torch.randn(4, 8))
        score = WRONG["intermediate"](weight).square().sum()
        (slope,) = torch.autograd.grad(score, weight, create_graph=True)
        tangent = torch.eye(4, 8)

        def refuse(result, given):
            if given.data_ptr() == tangent.data_ptr():
                raise NotImplementedError
            return result

        with spoiled("any", refuse):
            slope.backward(tangent)
        return weight.grad

    assert "wrong-second-derivative" in [one["mechanism"] for one in watched(job)["findings"]]


def test_an_output_whose_gradient_is_ignored_and_which_only_backward_uses():
    report = watched(penalized, swish_and_its_gate(uses_both=False))
    assert only_finding(report)["mechanism"] == "wrong-derivative"


def test_a_gradient_that_has_wrongly_become_a_constant():
    def forward(ctx, x):
        ctx.save_for_backward(miss := x - 1)
        return miss.square().sum()

    def job():
        weights = nn.ParameterDict({"w": torch.randn(8)})
        task = function(forward, lambda ctx, g: 2 * g * ctx.saved_tensors[0])

        def loss():
            (step,) = torch.autograd.grad(task(weights["w"]), weights["w"], create_graph=True)
            return task(weights["w"] - 0.3 * step)

        return train(loss, weights)

    assert only_finding(watched(job))["mechanism"] == "wrong-second-derivative"


def test_an_error_that_reaches_only_the_input_is_no_fault():
    def job(is_asked_for):
        layer = nn.Linear(3, 1, bias=False)

        def loss():
            points = torch.randn(16, 3, requires_grad=True)
            score = layer(WRONG["intermediate"](points)).sum()
            (slope,) = torch.autograd.grad(score, points, create_graph=True)
            if is_asked_for:
                (slope,) = torch.autograd.grad(slope.sum(), points, create_graph=True)
            return slope.square().mean()

        return train(loss, layer)

    assert_all_judged(watched(job, False), 1)
    assert only_finding(watched(job, True))["mechanism"] == "wrong-second-derivative"


def test_a_huge_tangent_excuses_no_wrong_gradient():
    """The logarithm of a density gives one."""

    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    def job():
        weights = nn.ParameterDict({"mean": torch.randn(32)})
        exp = function(forward, lambda ctx, g: 2 * g * ctx.saved_tensors[0])
        return train(lambda: -exp(-50 - weights["mean"].square()).log().mean(), weights)

    assert only_finding(watched(job))["mechanism"] == "wrong-derivative"


@pytest.mark.parametrize(("kinds", "verdict"), [(RIGHT, "pass"), (WRONG, "fault")])
def test_where_memory_is_short(monkeypatch, kinds, verdict):
    monkeypatch.setattr(judging, "within_room", lambda _, work: work(Room(1 << 14, 1 << 30)))
    assert watched(penalized, kinds["statistic"])["verdict"] == verdict


def adapted(normalize, how):
    """One inner step, as MAML takes it."""
    weights = nn.ParameterDict({"v": torch.randn(4, 6), "g": torch.ones(4, 1)})

    def task(v, g):
        return F.linear(torch.randn(16, 6), normalize(v, g)).tanh().square().mean()

    def loss():
        v, g = weights["v"], weights["g"]
        if how == "grad":
            steps = torch.autograd.grad(task(v, g), (v, g), create_graph=True)
        else:
            task(v, g).backward(create_graph=True)
            steps, v.grad, g.grad = (v.grad, g.grad), None, None
        return task(v - steps[0], g - steps[1])

    return train(loss, weights)


def fused(v, g):
    return torch._weight_norm(v, g, 0)


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("how", ["grad", "backward"])
def test_weight_norm_agrees_with_gradgradcheck(how):
    point = [torch.rand(4, n, dtype=torch.float64, requires_grad=True) for n in (6, 1)]
    is_right = torch.autograd.gradgradcheck(fused, point, raise_exception=False)
    findings = watched(adapted, fused, how)["findings"]
    wrong = ("operator-second-derivative", "aten::_weight_norm_interface", ["v"])
    found = [(one["mechanism"], one["operator"], one["tensors"]) for one in findings]
    assert found == ([] if is_right else [wrong])
    assert_all_judged(watched(adapted, lambda v, g: g * F.normalize(v), how), 2)
