"""A backward that is itself differentiated must have the derivative that its slope gives."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from eager import assert_all_judged, only_finding, spoiled, train, watched
from torch import nn

from gradsan.core.memory import Room
from gradsan.pytorch.operators.second_order import judging

pytestmark = pytest.mark.every_torch


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), methods).apply


def swish_saving(save, slope, decorate=lambda backward: backward):
    def forward(ctx, x):
        gate = x.sigmoid()
        ctx.save_for_backward(*save(x, gate, y := x * gate))
        return y

    return function(forward, decorate(lambda ctx, g: g * slope(*ctx.saved_tensors)))


def slope_of_swish(x, gate=None):
    gate = x.sigmoid() if gate is None else gate
    return gate * (1 + x * (1 - gate))


def slope_in_numpy(x):
    return slope_of_swish(torch.from_numpy(x.detach().cpu().numpy().copy()).to(x.device))


def slope_by_autograd(x, *, attaches):
    x = x if attaches and x.requires_grad else x.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(F.silu(x).sum(), x, create_graph=attaches)[0]


def slope_in_place(x):
    gate = x.sigmoid()
    slope = torch.ones_like(x)
    slope[:] += x * (1 - gate)
    return slope.mul_(gate)


def rms_norm(*, recomputes):
    def forward(ctx, x):
        rows = x.view(-1, x.shape[-1])
        scale = rows.square().mean(-1, keepdim=True).add(1e-3).rsqrt()
        ctx.save_for_backward(x, scale)
        return x * scale

    def backward(ctx, g):
        x, scale = ctx.saved_tensors
        scale = x.square().mean(-1, keepdim=True).add(1e-3).rsqrt() if recomputes else scale
        return scale * (g - x * scale**2 * (g * x).mean(-1, keepdim=True))

    return function(forward, backward)


def saving_a_view(ctx, x):
    ctx.save_for_backward(x.view(-1))
    return F.silu(x)


def saving_a_mask(ctx, x):
    ctx.save_for_backward(torch.where(x > 0, 1.0, 0.2))
    return F.leaky_relu(x, 0.2)


def saving_the_output(ctx, x):
    ctx.save_for_backward(y := x.tanh())
    return y


def spiking(ctx, x):
    ctx.save_for_backward(x.sigmoid())
    return (x > 0).to(x.dtype)


def the_input(x, gate, y):
    return [x]


def cosine_as_a_function(ctx, x):
    ctx.save_for_backward(x)
    return x.cos()


def sine_with_a_function_in_backward(ctx, x):
    ctx.save_for_backward(x)
    return x.sin()


def sine_plus_cosine(*, recomputes):
    """Both of its outputs get the same tangent."""

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin(), x.cos()

    def backward(ctx, g, h):
        x = ctx.saved_tensors[0] if recomputes else ctx.saved_tensors[0].detach()
        return g * x.cos() - h * x.sin()

    both = function(forward, backward)
    return lambda x: torch.add(*both(x))


def scaled_by_its_mean(*, recomputes):
    def forward(ctx, x):
        ctx.mean = x.mean().item()
        ctx.save_for_backward(x)
        return x * x.mean()

    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return g * (x.mean() if recomputes else ctx.mean) + (g * x).mean()

    return function(forward, backward)


def offloaded(activation):
    def apply(x):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
            return activation(x)

    return apply


def swish_and_its_gate(*, uses_both):
    def forward(ctx, x):
        ctx.save_for_backward(x, gate := x.sigmoid())
        return x * gate, gate

    def backward(ctx, g, h):
        x, gate = ctx.saved_tensors
        return g * slope_of_swish(x, gate) + uses_both * h * gate * (1 - gate)

    both = function(forward, backward)
    return lambda x: both(x)[0]


COSINE = function(cosine_as_a_function, lambda ctx, g: -g * ctx.saved_tensors[0].sin())
WRONG = {
    "intermediate": swish_saving(lambda x, gate, y: [x, gate], slope_of_swish),
    "statistic": rms_norm(recomputes=False),
    "detached": swish_saving(the_input, lambda x: slope_of_swish(x.detach())),
    "no_grad": swish_saving(the_input, slope_of_swish, torch.no_grad()),
    "numpy": swish_saving(the_input, slope_in_numpy),
    "autograd": swish_saving(the_input, lambda x: slope_by_autograd(x, attaches=False)),
    "two outputs": sine_plus_cosine(recomputes=False),
    "item": scaled_by_its_mean(recomputes=False),
    "offloaded": offloaded(swish_saving(lambda x, gate, y: [x, gate], slope_of_swish)),
    "view": function(
        saving_a_view, lambda ctx, g: g * slope_of_swish(ctx.saved_tensors[0].view(g.shape))
    ),
}
RIGHT = {
    "input": swish_saving(the_input, slope_of_swish),
    "output": function(saving_the_output, lambda ctx, g: g * (1 - ctx.saved_tensors[0] ** 2)),
    "statistic": rms_norm(recomputes=True),
    "mask": function(saving_a_mask, lambda ctx, g: g * ctx.saved_tensors[0]),
    "in place": swish_saving(the_input, slope_in_place),
    "autograd": swish_saving(the_input, lambda x: slope_by_autograd(x, attaches=True)),
    "nested": function(
        sine_with_a_function_in_backward, lambda ctx, g: g * COSINE(ctx.saved_tensors[0])
    ),
    "surrogate": function(spiking, lambda ctx, g: g * ctx.saved_tensors[0]),
    "two outputs": sine_plus_cosine(recomputes=True),
    "item": scaled_by_its_mean(recomputes=True),
    "offloaded": offloaded(swish_saving(the_input, slope_of_swish)),
    "offloaded output": offloaded(swish_and_its_gate(uses_both=True)),
    "gate": swish_and_its_gate(uses_both=True),
    "silu_": nn.SiLU(inplace=True),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group_norm": lambda x: F.group_norm(x, 2),
    "logsigmoid": F.logsigmoid,
    "relu twice": lambda x: x.relu().relu(),
    "dropout": lambda x: F.dropout(F.softplus(x)),
}


def penalized(
    activation,
    *,
    rows=16,
    others=0,
    weight=1.0,
    every=1,
    times=3,
    device="cpu",
    dtype=torch.float32,
):
    """A critic with a gradient penalty, after some `others` of its calls."""
    steps = itertools.count()
    first, last = nn.Linear(3, 8), nn.Linear(8, 1, bias=False)
    layers = nn.ModuleDict({"first": first, "last": last}).to(device)

    def critic(points):
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            return last(activation(first(points))).float()

    def loss():
        points = torch.randn(others + 1, rows, 3).to(device)
        scores = sum(critic(one).mean() for one in points[1:])
        if next(steps) % every:
            return scores
        mixed = points[0].clone().requires_grad_()
        score = critic(mixed).sum()
        (slope,) = torch.autograd.grad(score, mixed, create_graph=True, allow_unused=True)
        penalty = (slope.norm(dim=1) - 1).square().mean()
        return scores + score / rows + (penalty.detach() if weight is None else weight * penalty)

    return train(loss, layers, steps=(times - 1) * every + 1)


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
    assert verdict == "pass" or f"create_graph=True at {__file__}:" in report["reason"]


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


def slope_through_a_new_function(hidden, points):
    """Its first call makes gradsan listen, but only from there on."""
    return torch.autograd.grad(Doubled.apply(hidden).sum(), points, create_graph=True)[0]


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("slope", [slope_from_grad, slope_through_a_new_function])
@pytest.mark.parametrize(("last", "verdict"), [(50, "inconclusive"), (55, "fault")])
def test_a_late_penalty_is_no_pass_however_its_slope_is_taken(slope, last, verdict):
    def job():
        layer, count = nn.Linear(8, 8), itertools.count()

        def loss():
            points = torch.randn(64, 8, requires_grad=True)
            hidden = WRONG["intermediate"](layer(points))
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
