"""A parameter is judged only if each link from the loss to it is."""

import threading

import pytest
import torch
from eager import assert_all_judged, only_finding, train, watched
from torch import nn
from torch.utils.checkpoint import checkpoint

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


DELIBERATE = {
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
    assert steps == [[], [0, 1, 2, 4, 16]]
    assert not torch._C._dispatch_tls_is_dispatch_key_included(operators._KEY)
