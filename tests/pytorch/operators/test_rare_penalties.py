"""A second derivative that trains is judged, however seldom it comes, or there is no pass."""

import contextlib
import inspect
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from eager import only_finding, train, watched
from penalties import RIGHT, WRONG, penalized
from torch import nn
from torch.autograd.functional import jacobian, jvp
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.every_torch


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(("rows", "every"), [(16, 1), (4096, 1), (4096, 5), (4096, 50)])
def test_the_penalty_is_the_last_of_several_calls_that_are_alike(rows, every, kernels):
    def job():
        return penalized(WRONG["intermediate"], rows=rows, others=4, every=every)

    assert only_finding(watched(job, kernels=kernels))["mechanism"] == "wrong-second-derivative"


@pytest.mark.parametrize(("times", "verdict"), [(1, "inconclusive"), (2, "pass")])
def test_a_penalty_that_has_not_been_judged_rules_out_a_pass(times, verdict):
    report = watched(lambda: penalized(torch.tanh, rows=4096, others=2, times=times))
    assert report["verdict"] == verdict
    assert (
        verdict == "pass"
        or f"create_graph=True at {inspect.getfile(penalized)}:" in report["reason"]
    )


@pytest.mark.parametrize(
    ("steps", "use", "verdict"),
    [
        ({50}, "penalty", "inconclusive"),
        ({50, 57, 70, 73, 79, 90}, "penalty", "fault"),
        ({0, 50}, "nothing", "pass"),
        ({0, 50}, "hessian", "pass"),
    ],
)
def test_a_second_derivative_that_comes_at_odd_steps(steps, use, verdict):
    def job():
        layer, count = nn.Linear(8, 8), itertools.count()

        def score(points):
            return WRONG["intermediate"](layer(points)).mean()

        def loss():
            points = torch.randn(4096, 8, requires_grad=True)
            total = score(points)
            if next(count) in steps:
                (slope,) = torch.autograd.grad(score(points), points, create_graph=True)
                total = total + slope.norm() if use == "penalty" else total
                torch.autograd.grad(slope.norm(), points) if use == "hessian" else None
            return total

        return train(loss, layer, 100)

    assert watched(job)["verdict"] == verdict


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: 2 * x)


def slope_from_grad(hidden, points):
    hidden.sum().backward(create_graph=True, inputs=[points])
    return points.grad


def slope_that_is_retained(hidden, points):
    points.retain_grad()
    hidden.sum().backward(create_graph=True)
    return points.grad


def slope_through_a_new_function(hidden, points):
    """Its first call makes gradsan listen, but only from there on."""
    return torch.autograd.grad(Doubled.apply(hidden).sum(), points, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(
    "slope", [slope_from_grad, slope_that_is_retained, slope_through_a_new_function]
)
@pytest.mark.parametrize(("last", "verdict"), [(50, "inconclusive"), (55, "fault")])
def test_a_late_penalty_is_no_pass_however_its_slope_is_taken(slope, last, verdict):
    def job():
        layer, count = nn.Linear(8, 8), itertools.count()

        def loss():
            points = layer(torch.randn(64, 8))
            hidden = WRONG["intermediate"](points)
            return slope(hidden, points).norm() if 50 <= next(count) <= last else hidden.mean()

        return train(loss, layer, 60)

    assert watched(job)["verdict"] == verdict


@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_subclass_does_not_see_a_late_penalty_being_noted():
    class Telling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    def job():
        layer, count = nn.Linear(8, 8), itertools.count()

        def loss():
            if next(count) < 50:
                return layer(torch.randn(4, 8)).tanh().sum()
            points = torch.randn(4, 8).as_subclass(Telling).requires_grad_()
            layer(points).as_subclass(torch.Tensor).tanh().sum().backward(create_graph=True)
            return points.grad.norm()

        seen.clear()
        weights = train(loss, layer, 52)
        runs.append(list(seen))
        return weights

    seen, runs = [], []
    watched(job)
    assert len(runs) == 2 and runs[0] == runs[1] != []


@pytest.mark.parametrize("before", ["a generator", "a plain pass"])
def test_what_comes_before_the_penalty_does_not_hide_it(before):
    def job():
        layers, activation = nn.ModuleList(nn.Linear(8, 8) for _ in "GD"), WRONG["intermediate"]

        def loss():
            points = torch.randn(4096, 8, requires_grad=True)
            points = activation(layers[0](points)) if before == "a generator" else points
            score = activation(layers[1](points)).mean()
            score.backward(retain_graph=True) if before == "a plain pass" else None
            return torch.autograd.grad(score, points, create_graph=True)[0].norm()

        return train(loss, layers, 3)

    assert only_finding(watched(job))["mechanism"] == "wrong-second-derivative"


EITHER = pytest.mark.parametrize(
    ("activation", "verdict"), [(RIGHT["input"], "pass"), (WRONG["intermediate"], "fault")]
)
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


class Critic(nn.Module):
    def __init__(self, activation, outputs=1):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, outputs, bias=False)
        self.activation = activation

    def forward(self, points):
        return self.last(self.activation(self.first(points)))

    def points(self):
        return torch.randn(64, 8, device=self.first.weight.device, requires_grad=True)

    def score(self):
        return self(self.points()).square().mean()

    def penalty(self):
        return penalty_on(self(points := self.points()), points)


def penalty_on(outputs, points):
    return (torch.autograd.grad(outputs.sum(), points, create_graph=True)[0] - 1).square().mean()


@EITHER
@DEVICES
@pytest.mark.parametrize("zero", ["factor", "last layer"])
def test_a_rare_penalty_that_is_0_at_first(activation, verdict, device, zero):
    def job():
        critic, steps = Critic(activation).to(device), itertools.count()
        if zero == "last layer":
            nn.init.zeros_(critic.last.weight)

        def loss():
            step = next(steps)
            factor = step / 10 if zero == "factor" else 1
            return critic.score() + (0 if step % 10 else factor * critic.penalty())

        return train(loss, critic, 31)

    assert watched(job, repeats=device == "cpu")["verdict"] == verdict


@EITHER
def test_one_line_that_serves_two_networks(activation, verdict):
    def job():
        critics, steps = nn.ModuleList(map(Critic, (torch.tanh, activation))), itertools.count()

        def loss():
            is_due = next(steps) % 10 == 9
            return sum(one.penalty() for one in critics[: 1 + is_due]) + critics[1].score()

        return train(loss, critics, 50)

    assert watched(job)["verdict"] == verdict


@EITHER
@DEVICES
def test_a_penalty_whose_forward_pass_came_a_step_earlier(activation, verdict, device):
    def job():
        generator, critic = Critic(activation, 8).to(device), Critic(torch.tanh).to(device)
        optimizers = [torch.optim.SGD(one.parameters(), 0.01) for one in (critic, generator)]
        for step in range(100):
            fakes = generator(noise := generator.points())
            critic.zero_grad()
            critic(fakes.detach()).square().mean().backward()
            optimizers[0].step()
            generator.zero_grad()
            penalty = penalty_on(fakes, noise) if step % 10 == 9 else 0
            (critic(fakes).square().mean() + penalty).backward()
            optimizers[1].step()
        return [*generator.parameters()]

    assert watched(job, repeats=device == "cpu")["verdict"] == verdict


@EITHER
def test_a_penalty_that_comes_only_within_one_late_step(activation, verdict):
    def job():
        train((critic := Critic(activation)).score, critic, 50)

        def closure():
            critic.zero_grad()
            (loss := critic.score() + critic.penalty()).backward()
            return loss

        torch.optim.LBFGS(critic.parameters(), 0.1, max_iter=10).step(closure)
        return [*critic.parameters()]

    assert watched(job)["verdict"] == verdict


@pytest.mark.parametrize(
    ("use", "verdict"), [("update", "inconclusive"), ("by hand", "inconclusive"), ("log", "pass")]
)
def test_one_late_second_derivative_that_autograd_returns(use, verdict):
    def job():
        weights = [*(critic := Critic(WRONG["intermediate"])).parameters()]
        optimizer = None if use == "by hand" else torch.optim.SGD(weights, 0.01)
        for step in range(60):
            critic.zero_grad()
            loss = critic.score() + (critic.penalty() if step == 50 else 0)
            for one, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
                one.grad = gradient if use == "update" else None
                one.data -= 0.01 * gradient * (use == "by hand")
            critic.score().backward() if use == "log" else None
            optimizer.step() if optimizer else None
        return weights

    assert watched(job)["verdict"] == verdict


def test_a_late_second_derivative_for_an_input_alone_is_no_gap():
    def job():
        weights = train((critic := Critic(WRONG["intermediate"])).score, critic, 50)
        points = critic.points()
        penalty_on(critic(points), points).backward(inputs=[points])
        return weights

    assert watched(job)["verdict"] == "pass"


@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_penalty_on_a_retained_gradient_alone():
    def job():
        critic = Critic(WRONG["intermediate"])

        def loss():
            hidden = critic.first(critic.points())
            return slope_that_is_retained(critic.activation(hidden), hidden).norm()

        return train(loss, critic.first)

    assert only_finding(watched(job))["mechanism"] == "wrong-second-derivative"


@pytest.mark.parametrize("kind", [TorchFunctionMode, TorchDispatchMode])
def test_a_mode_sees_the_same_calls(kind):
    class Telling(kind):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            runs[-1].append(func)
            return func(*args, **(kwargs or {}))

        __torch_dispatch__ = __torch_function__

    def job():
        runs.append([])
        critic = Critic(RIGHT["input"])

        def loss():
            with Telling():
                return critic.penalty()

        return train(loss, critic, 10)

    runs = []
    watched(job)
    assert runs[0] == runs[1] != []


def test_a_compiled_pass_finds_no_hook_of_ours():
    def job():
        torch._dynamo.reset()
        critic, graphs = Critic(F.silu), []
        optimizer = torch.optim.SGD(critic.parameters(), 0.01)

        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        compiler = torch.compile(backend=backend, fullgraph=True)
        for step in range(12):
            loss = critic.score() + (critic.penalty() if step == 10 else 0)
            with torch._dynamo.compiled_autograd._enable(compiler):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return torch.tensor(graphs)

    assert watched(job)["findings"] == []


@EITHER
def test_a_network_that_lies_behind_an_earlier_penalty_is_not_judged_by_it(activation, verdict):
    def job():
        networks, steps = nn.ModuleList([Critic(activation, 8), Critic(F.silu)]), itertools.count()

        def loss():
            fakes = networks[0](noise := networks[0].points())
            total = penalty_on(networks[1](fakes), fakes)
            return total + (penalty_on(fakes, noise) if next(steps) % 10 == 9 else 0)

        return train(loss, networks, 50)

    assert watched(job)["verdict"] == verdict


@pytest.mark.parametrize(("steps", "verdict"), [({0}, "pass"), ({0, 21}, "inconclusive")])
def test_zeros_vouch_for_their_own_step_alone(steps, verdict):
    def job():
        critic, count = Critic(WRONG["intermediate"]), itertools.count()
        nn.init.zeros_(critic.last.weight)

        def loss():
            score = critic(critic.points()).mean()
            return score + (critic.penalty() if next(count) in steps else 0)

        return train(loss, critic, 30)

    assert watched(job)["verdict"] == verdict


def test_one_late_slope_that_has_wrongly_become_a_constant():
    def job():
        critic, count = Critic(torch.tanh), itertools.count()

        def loss():
            scores = critic(WRONG["no_grad"](points := critic.points()))
            return scores.mean() + (penalty_on(scores, points) if next(count) == 50 else 0)

        return train(loss, critic, 60)

    assert watched(job)["verdict"] == "inconclusive"


def test_a_penalty_through_random_augmentations_passes():
    changes = [torch.sin, torch.tanh, torch.relu, F.silu, torch.abs, torch.fliplr, torch.flipud]

    def job():
        critic, choices = Critic(F.silu), random.Random(0)

        def loss():
            changed = points = critic.points()
            for change in changes:
                changed = change(changed) if choices.random() < 0.3 else changed
            return penalty_on(critic(changed), points)

        return train(loss, critic, 200)

    assert watched(job)["verdict"] == "pass"


@EITHER
def test_a_penalty_after_a_varying_number_of_large_calls(activation, verdict):
    def job():
        critic, count = Critic(activation), itertools.count()

        def loss():
            step = next(count)
            points = [torch.randn(4096, 8, requires_grad=True) for _ in range(3 + step // 10)]
            scores = [critic(one) for one in points]
            total = sum(one.mean() for one in scores)
            return total + (penalty_on(scores[-1], points[-1]) if step % 10 == 9 else 0)

        return train(loss, critic, 70)

    assert watched(job)["verdict"] == verdict


@pytest.mark.parametrize(
    ("activation", "verdict", "every"),
    [
        *((WRONG[name], "fault", 1) for name in ("intermediate", "no_grad", "numpy", "offloaded")),
        *((RIGHT[name], "pass", 1) for name in ("input", "surrogate", "item")),
        (WRONG["intermediate"], "fault", 10),
        (RIGHT["input"], "pass", 10),
    ],
)
def test_a_penalty_that_jvp_takes(activation, verdict, every):
    def job():
        critic, count = Critic(activation), itertools.count(1)

        def loss():
            if next(count) % every:
                return critic.score()
            points = critic.points()
            score, slope = jvp(critic, points, torch.ones_like(points), create_graph=True)
            return (score + slope).square().mean()

        return train(loss, critic, 4 * every)

    assert watched(job)["verdict"] == verdict


def test_a_jvp_that_is_not_differentiated_is_right():
    def job():
        critic = Critic(WRONG["intermediate"])
        points = critic.points()
        return train(lambda: critic.score() * jvp(critic, points, points)[1].norm(), critic)

    assert watched(job)["verdict"] == "pass"


def test_a_vectorized_penalty_is_no_pass():
    def job():
        critic, count = Critic(WRONG["intermediate"]), itertools.count(1)

        def loss():
            if next(count) % 10:
                return critic.score()
            return jacobian(critic, critic.points(), create_graph=True, vectorize=True).norm()

        return train(loss, critic, 60)

    assert watched(job)["verdict"] == "inconclusive"


def test_a_penalty_whose_first_pass_raises():
    def job():
        critic, count = Critic(WRONG["intermediate"]), itertools.count()

        def loss():
            step, points = next(count), critic.points()
            if step == 0:
                points.register_hook(lambda _: 1 / 0)
            with contextlib.suppress(ZeroDivisionError):
                if step % 10 == 0:
                    return penalty_on(critic(points), points)
            return critic.score()

        return train(loss, critic, 31)

    assert watched(job)["verdict"] == "fault"


def test_a_late_product_with_the_hessian_may_have_a_constant_gradient():
    def job():
        critic = nn.Sequential(nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 1))
        trained = train(lambda: critic(torch.randn(4, 8)).square().mean(), critic, 50)
        score, weights = critic(torch.randn(4, 8)).mean(), [*critic.parameters()]
        slopes = torch.autograd.grad(score, weights, create_graph=True)
        torch.autograd.grad(sum(one.sum() for one in slopes), weights, allow_unused=True)
        return trained

    assert watched(job)["verdict"] == "pass"


def test_a_penalty_that_overflows_at_first_is_awaited_until_it_does_not():
    def job():
        critic = Critic(WRONG["intermediate"])
        optimizer = torch.optim.SGD(critic.parameters(), 0.01)
        for step in range(60):
            loss = critic.score()
            if step % 10 == 0:
                scores, scale = critic(points := critic.points()), torch.inf if step < 40 else 1
                penalty = penalty_on(scale * scores, points)
                loss = loss + penalty if step >= 40 else loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return [*critic.parameters()]

    assert watched(job)["verdict"] == "fault"
