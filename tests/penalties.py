"""Activations with right and wrong second derivatives, and a job that takes those."""

import itertools

import torch
import torch.nn.functional as F
from eager import train
from torch import nn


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
