"""A parameter is judged only if each link from the loss to it is."""

import threading

import pytest
import torch
from eager import assert_all_judged, only_finding, spoiled, train, watched
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.pytorch.internals.hooks import operators

pytestmark = pytest.mark.every_torch


def function_of(forward, backward, name="Own"):
    """Its backward gets the input and the tangent. `calls` counts both passes."""

    def own_forward(ctx, x):
        kind.calls += 1
        ctx.save_for_backward(x)
        return forward(x)

    def own_backward(ctx, tangent):
        kind.calls += 1
        return backward(*ctx.saved_tensors, tangent)

    methods = {"forward": staticmethod(own_forward), "backward": staticmethod(own_backward)}
    kind = type(name, (torch.autograd.Function,), {**methods, "calls": 0, "__module__": __name__})
    return kind


def around(middle):
    model = nn.ModuleDict({"first": nn.Linear(4, 8), "last": nn.Linear(8, 2, bias=False)})
    return train(lambda: model.last(middle(model.first(torch.randn(16, 4)))).sin().sum(), model)


def through_numpy(x):
    return torch.from_numpy(x.detach().numpy() ** 2)


def into_zeros(x):
    result = torch.zeros_like(x)
    result.numpy()[:] = x.detach().numpy() ** 2
    return result


def in_place(x):
    result = torch.empty_like(x)
    torch.mul(x.double().float(), 3, out=result)
    return result.mul_(x).div_(3)


SQUARES = {"plain": lambda x: x * x, "in place": in_place}


@pytest.mark.parametrize("name", SQUARES)
def test_a_function_of_aten_calls_is_judged_without_running_it_again(name):
    right = function_of(SQUARES[name], lambda x, tangent: 2 * x * tangent)
    report = watched(around, right.apply)
    assert_all_judged(report, 3)
    assert (report["coverage"]["kernels"], right.calls) == ({"Own": None}, 8)
    wrong = function_of(SQUARES[name], lambda x, tangent: 2.1 * x * tangent)
    finding = only_finding(watched(around, wrong.apply))
    assert (finding["kernel"], finding["verdict"]) == ("Own", "fault")
    assert sorted(finding["tensors"]) == ["first.bias", "first.weight"]


def by_bisection(x):
    """The shift after which the positive parts of a row add up to 1."""
    low, width = x.amax(-1, keepdim=True) - 1, 1.0
    for _ in range(30):
        width /= 2
        low = torch.where((x - low - width).relu().sum(-1, keepdim=True) >= 1, low + width, low)
    return (x - low).relu()


def of_bisection(x, tangent):
    kept = by_bisection(x) > 0
    return kept * (tangent - (tangent * kept).sum(-1, keepdim=True) / kept.sum(-1, keepdim=True))


STEP = torch.full((8,), 0.1)
DELIBERATE = {
    "a captured step": (lambda x: (x / STEP).round() * STEP, lambda x, tangent: tangent * (x < 1)),
    "a sign": (lambda x: x.sign() * x.abs().mean(), lambda x, tangent: tangent * (x.abs() < 1)),
    "a bound": (lambda x: (2 * x).clamp(min=0), lambda x, g: 2 * g * (x > 0) + g * (x < -0.5)),
    "a search": (by_bisection, of_bisection),
    "reversal": (lambda x: x.view_as(x), lambda x, tangent: -tangent),
    "rounding": (lambda x: (4 * x).round() / 4, lambda x, tangent: tangent * (x.abs() < 1)),
    "spike": (lambda x: (x > 0).float(), lambda x, tangent: tangent / (1 + x * x)),
    "clamp": (lambda x: x.clamp(-0.2, 0.2), lambda x, tangent: tangent),
    "kink": (lambda x: x.relu().relu(), lambda x, tangent: tangent * (x >= 0)),
}


@pytest.mark.parametrize("name", DELIBERATE)
def test_a_surrogate_is_no_gap(name):
    kind = function_of(*DELIBERATE[name])
    assert_all_judged(watched(around, lambda x: kind.apply(x.relu() if name == "kink" else x)), 3)


WITHOUT_JUMPS = {
    "a sign": lambda x: x.sign() * x.abs().log1p(),
    "a mask": lambda x: x * torch.empty_like(x).bernoulli_(0.5) * 2,
    "an index that is not used": lambda x: (x.argmax(-1), x.softmax(-1))[1],
    "a search": by_bisection,
}


@pytest.mark.parametrize("name", WITHOUT_JUMPS)
def test_a_forward_without_jumps_excuses_nothing(name):
    kind = function_of(WITHOUT_JUMPS[name], lambda x, tangent: -tangent * x)
    assert only_finding(watched(around, kind.apply))["verdict"] == "fault"


@pytest.mark.parametrize("forward", [through_numpy, into_zeros, lambda x: x * through_numpy(x) / x])
def test_what_lies_behind_an_opaque_kernel_is_a_gap(forward):
    apply = function_of(forward, lambda x, tangent: 2 * x * tangent).apply
    report = watched(around, apply)
    assert report["verdict"] == "inconclusive"
    assert report["coverage"]["left_out"] == {"first.weight": "opaque", "first.bias": "opaque"}
    assert "--kernels" in report["reason"] and "--trust Own" in report["reason"]
    assert_all_judged(watched(around, apply, kernels=True), 3)
    trusted = watched(around, apply, trust=["Own"])
    assert (trusted["verdict"], trusted["coverage"]["trusted"]) == ("pass", ["Own"])
    assert set(trusted["coverage"]["left_out"].values()) == {"trusted"}


def test_a_gap_inside_a_reentrant_checkpoint_reaches_the_layers_before_it():
    apply = function_of(through_numpy, lambda x, tangent: 2 * x * tangent).apply
    report = watched(around, lambda x: checkpoint(apply, x, use_reentrant=True))
    assert sorted(report["coverage"]["left_out"]) == ["first.bias", "first.weight"]


def test_a_gap_reaches_the_layers_before_a_split_of_the_pass():
    apply = function_of(through_numpy, lambda x, tangent: 2 * x * tangent).apply

    def job():
        model = nn.ModuleDict({"first": nn.Linear(4, 8), "last": nn.Linear(8, 2)})

        def loss():
            hidden = model.first(torch.ones(4))
            detached = hidden.detach().requires_grad_()
            model.last(apply(detached)).sum().backward()
            return (hidden * detached.grad).sum()

        return train(loss, model)

    assert sorted(watched(job)["coverage"]["left_out"]) == ["first.bias", "first.weight"]


def test_a_pass_inside_a_function_adds_no_parameter():
    def backward(x, tangent):
        return tangent * x.exp()

    def forward(x):
        with torch.enable_grad():
            leaf = x.detach().requires_grad_()
            torch.autograd.grad((result := leaf.exp()).sum(), leaf)
        return result.detach()

    assert_all_judged(watched(around, function_of(forward, backward).apply), 3)


def test_a_gradient_that_comes_from_no_pass_is_a_gap():
    def job():
        model = nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(2))

        def loss():
            weight = model[1].weight
            weight.grad = torch.func.grad(lambda one: one.tanh().sum())(weight.detach())
            return model[0](torch.ones(2)).sum()

        return train(loss, model)

    assert watched(job)["coverage"]["left_out"] == {"1.weight": "unchecked"}


def test_a_master_copy_is_no_gap():
    def job():
        layer = nn.Linear(2, 2, bias=False)
        master = nn.Parameter(layer.weight.detach().double())
        optimizer = torch.optim.SGD([master], 0.1)
        for _ in range(6):
            layer(torch.ones(2)).sum().backward()
            master.grad, layer.weight.grad = layer.weight.grad.double(), None
            optimizer.step()

    assert_all_judged(watched(job), 1)


def now_and_then():
    model, count = nn.ModuleList(nn.Linear(2, 2) for _ in range(2)), iter(range(100))

    def loss():
        hidden = model[0](torch.ones(2))
        return (model[1](hidden).tanh() if next(count) % 50 == 49 else hidden).sum()

    train(loss, model, 100)


def nameless():
    weights, count = [nn.Parameter(torch.ones(2)) for _ in range(2)], iter(range(12))
    train(lambda: (weights[1].tanh() if next(count) > 5 else weights[0] * 2).sum(), weights, 12)


def thawed_without_an_optimizer():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
    for step in range(12):
        model[0].requires_grad_(step > 5)
        model(torch.ones(2)).backward()
        model.zero_grad()


def weighted_by_zero_at_first():
    layer, count = nn.Linear(2, 2), iter(range(10))
    train(lambda: layer(torch.ones(2)).tanh().sum() * float(next(count) > 5), layer, 10)


@pytest.mark.parametrize(
    "job", [now_and_then, nameless, thawed_without_an_optimizer, weighted_by_zero_at_first]
)
def test_a_fault_on_a_way_that_opens_between_two_checks(job):
    with spoiled("tanh_backward", lambda result, *args: 2 * result):
        assert only_finding(watched(job))["verdict"] == "fault"


def test_an_operator_that_cannot_be_judged_is_a_gap():
    def middle(x):
        return torch.sparse.mm(x.to_sparse(), torch.eye(8))

    report = watched(around, middle)
    assert report["verdict"] == "inconclusive"
    assert sorted(report["coverage"]["left_out"]) == ["first.bias", "first.weight"]


def test_a_forward_pass_in_another_thread_is_a_gap():
    def middle(x):
        results = []
        thread = threading.Thread(target=lambda: results.append(x.sin()))
        thread.start()
        thread.join()
        return results[0]

    assert watched(around, middle)["coverage"]["left_out"]["first.weight"] == "unchecked"


@pytest.mark.parametrize(("steps", "verdict"), [(9, "pass"), (8, "inconclusive")])
def test_a_parameter_that_gets_its_first_gradient_between_two_checks(steps, verdict):
    def job():
        model, count = nn.ModuleList(nn.Linear(2, 2) for _ in range(3)), iter(range(steps))
        return train(lambda: model[next(count) >= 7](torch.ones(2)).sum(), model, steps)

    report = watched(job)
    assert (report["verdict"], report["coverage"]["gradients"]) == (verdict, 4)
    assert report["coverage"]["without_gradient"] == ["2.weight", "2.bias"]


def test_a_hook_that_changes_a_gradient_is_listed():
    def halve(gradient):
        return gradient / 2

    def middle(x):
        x.register_hook(halve)
        x.register_hook(lambda gradient: None)
        return x

    report = watched(around, middle)
    assert_all_judged(report, 3)
    assert report["coverage"]["hooks"] == [f"{__file__}:{halve.__code__.co_firstlineno}"]


def test_an_overflow_is_no_verdict_until_the_scale_has_settled():
    def job(steps):
        layer, scaler = nn.Linear(4, 4), torch.amp.GradScaler("cpu", 2.0**21)
        optimizer = torch.optim.SGD(layer.parameters(), 0.01)
        for _ in range(steps):
            with torch.autocast("cpu", torch.float16):
                loss = layer(torch.randn(4, 4)).float().sin().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    assert set(watched(job, 3)["coverage"]["left_out"].values()) == {"overflow"}
    assert_all_judged(watched(job, 14), 2)


def test_nothing_listens_between_checks():
    def job():
        layer, heard = nn.Linear(2, 2), []

        def loss():
            heard.append(torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", operators._KEY))
            return layer(torch.ones(2)).sum()

        train(loss, layer, 20)
        steps.append([step for step, is_heard in enumerate(heard) if is_heard])

    steps = []
    watched(job)
    assert steps == [[], [0, 1, 2, 4, 8, 16]]
    assert not torch._C._dispatch_tls_is_dispatch_key_included(operators._KEY)


class WrongSquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, tangent):
        return -2 * tangent * ctx.saved_tensors[0]


def test_a_function_that_is_called_only_between_the_rounds():
    def job():
        layer, steps = nn.Linear(4, 2), iter(range(30))

        def loss():
            scores = layer(torch.randn(3, 4))
            if (step := next(steps)) == 9:
                WrongSquare.apply(scores.detach())
            return (WrongSquare.apply(scores) if step == 21 else scores).sum()

        return train(loss, layer, 30)

    finding = only_finding(watched(job))
    assert (finding["check"], finding["verdict"], finding["step"]) == ("kernel", "fault", 21)


def test_another_thread_that_calls_a_new_function_is_not_listened_to():
    layer, steps, is_heard = nn.Linear(4, 2), iter(range(24)), []

    def augment():
        WrongSquare.apply(torch.randn(3, requires_grad=True))
        is_heard.append(operators.hears_this_thread())

    def loss():
        if next(steps) == 21:
            thread = threading.Thread(target=augment)
            thread.start()
            thread.join()
        return layer(torch.randn(3, 4)).sum()

    with gradsan.watch():
        train(loss, layer, 24)
    assert is_heard == [False]
