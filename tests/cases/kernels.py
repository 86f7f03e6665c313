"""Hand-written backward passes. Each maker gives a function and its inputs.

Those of FAULTY take whether to be `wrong`. A forward that goes through NumPy hides its body from
autograd, as a Triton kernel does.
"""

import ctypes
import itertools

import numpy as np
import torch
import torch.nn.functional as F

CALLS = [0]  # of any forward or backward


def function(forward, backward):
    """`backward` gets the context, the inputs and grad_output."""

    def counted_forward(ctx, *args):
        CALLS[0] += 1
        ctx.save_for_backward(*args)
        return forward(ctx, *args)

    def counted_backward(ctx, *tangents):
        CALLS[0] += 1
        return backward(ctx, *ctx.saved_tensors, *tangents)

    methods = {"forward": staticmethod(counted_forward), "backward": staticmethod(counted_backward)}
    return type("Kernel", (torch.autograd.Function,), methods).apply


def hidden(compute):
    """A forward that computes in float32 or wider, out of autograd's sight."""

    def forward(ctx, *args):
        wide = [one.detach().to(torch.promote_types(one.dtype, torch.float32)) for one in args]
        return torch.from_numpy(np.array(compute(*wide).numpy())).to(args[0].dtype)

    return forward


def normal(*shape, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(shape)).to(dtype).requires_grad_()


def derived(compute, spoil=lambda gradient: gradient):
    """A backward that is right, until it is spoiled."""

    def backward(ctx, *args):
        with torch.enable_grad():
            wide = torch.promote_types(args[0].dtype, torch.float32)
            inputs = [one.detach().to(wide).requires_grad_() for one in args[:-1]]
            found = torch.autograd.grad(compute(*inputs), inputs, args[-1].to(wide))
        return spoil(found[0]), *found[1:]

    return backward


def norm(x, gain):
    return F.layer_norm(x, x.shape[1:], gain)


def missing_term(wrong, dtype=torch.float32):
    def backward(ctx, x, g):
        s = x.sigmoid()
        return g * (s if wrong else s * (1 + x * (1 - s)))

    return function(lambda ctx, x: x * x.sigmoid(), backward), [normal(32, 16, dtype=dtype)]


def hidden_missing_term(wrong):
    def backward(ctx, x, g):
        r = x.float().square().mean(1, keepdim=True).rsqrt()
        return r * (g - (0 if wrong else x * r**2 * (g * x).float().mean(1, keepdim=True)))

    forward = hidden(lambda x: x * x.square().mean(1, keepdim=True).rsqrt())
    return function(forward, backward), [normal(64, 32, dtype=torch.bfloat16)]


def short_tail(wrong):
    def spoil(gradient):
        gradient[len(gradient) // 16 * 16 :] *= not wrong
        return gradient

    kernel = function(hidden(torch.tanh), derived(torch.tanh, spoil))
    return lambda x: torch.cat([kernel(part) for part in x.split(32)]), [normal(100, 8)]


def no_gradient(wrong):
    def backward(ctx, x, bias, g):
        return g, None if wrong else g.sum(0)

    return function(lambda ctx, x, bias: x + bias, backward), [normal(8, 4), normal(4)]


def dense_reader(wrong):
    def backward(ctx, x, g):
        return 3 * (g.as_strided(g.shape, x.stride()) if wrong and 0 not in g.stride() else g)

    return function(hidden(lambda x: 3 * x), backward), [normal(12, 8)]


def loss_that_ignores_its_weight(wrong):
    def backward(ctx, x, g):
        return 2 * x * (1 if wrong else g)

    return function(lambda ctx, x: x.square().sum(), backward), [normal(20)]


def unwritten_rows(wrong):
    def backward(ctx, x, g):
        gradient = torch.empty_like(x) if wrong else torch.zeros_like(x)
        gradient[:4] = 2 * g
        return gradient

    return function(lambda ctx, x: 2 * x[:4], backward), [normal(6, 4)]


def mask_drawn_again(wrong):
    def forward(ctx, x):
        ctx.mask = torch.rand(x.shape) > 0.2
        return x * ctx.mask

    def backward(ctx, x, g):
        return g * (torch.rand(x.shape) > 0.2 if wrong else ctx.mask)

    return function(forward, backward), [normal(16, 16)]


def own_generator(wrong):
    seeds = itertools.count()

    def mask(seed, x):
        return torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)) > 0.2

    def forward(ctx, x):
        ctx.seed = next(seeds)
        return x * mask(ctx.seed, x)

    return function(forward, lambda ctx, x, g: g * mask(ctx.seed + wrong, x)), [normal(16, 16)]


def tuned_on_first_use(wrong):
    trials = [3] * wrong
    kernel = function(
        lambda ctx, x: 2 * x, lambda ctx, x, g: 2 * g * (trials.pop() if trials else 1)
    )
    return lambda x: kernel(kernel(kernel(x))), [normal(8, 8)]


def narrow_sum(wrong):
    def backward(ctx, x, bias, g):
        total = torch.zeros_like(bias, dtype=bias.dtype if wrong else torch.float64)
        for row in g * x:
            total += row
        return g * bias, total

    inputs = [normal(20000, 4, dtype=torch.bfloat16), normal(4, dtype=torch.bfloat16)]
    return function(lambda ctx, x, bias: x * bias, backward), inputs


def scratch_in_the_input(wrong):
    def forward(ctx, x):
        values = x.detach().numpy()
        ctx.y = torch.tensor(np.exp(values, out=values if wrong else None))
        return ctx.y.clone()

    kernel = function(forward, lambda ctx, x, g: g * ctx.y)
    return lambda x: kernel(x.tanh()), [normal(8, 8)]


def scratch_in_grad_output(wrong):
    kernel = function(lambda ctx, x: 3 * x, lambda ctx, x, g: g.mul_(3) if wrong else 3 * g)
    return lambda x: (x.sin() + kernel(x.cos())).tanh(), [normal(8, 8)]


def scratch_in_a_saved_input(wrong):
    def backward(ctx, x, g):
        return x.data.mul_(2 * g) if wrong else 2 * x * g

    kernel = function(lambda ctx, x: x * x, backward)
    return lambda x: kernel(x.sigmoid()), [normal(8, 8)]


def gain_left_out(wrong):
    def backward(ctx, x, gain, g):
        return g if wrong else g * gain, (g * x).sum(0)

    inputs = [normal(8, 8), torch.nn.Parameter(torch.ones(8))]
    return function(lambda ctx, x, gain: x * gain, backward), inputs


def state_shared_by_calls(wrong):
    last = []

    def forward(ctx, x):
        last[:] = [x.cos()]
        return x.sin()

    kernel = function(forward, lambda ctx, x, g: g * (last[0] if wrong else x.cos()))
    return lambda x: kernel(3 * kernel(x)), [normal(8, 8)]


def doubled_at_a_threshold(wrong):
    kernel = function(lambda ctx, x: x * (x > 1), lambda ctx, x, g: g * (x > 1) * (1 + wrong))
    return kernel, [normal(32, 32)]


FAULTY = {
    gain_left_out: "wrong-derivative",
    state_shared_by_calls: "wrong-first-call",
    doubled_at_a_threshold: "wrong-derivative",
    missing_term: "wrong-derivative",
    hidden_missing_term: "wrong-derivative",
    short_tail: "wrong-derivative",
    no_gradient: "wrong-derivative",
    dense_reader: "assumed-strides",
    loss_that_ignores_its_weight: "ignored-grad-output",
    unwritten_rows: "unwritten-memory",
    mask_drawn_again: "unrepeatable-backward",
    own_generator: "wrong-derivative",
    tuned_on_first_use: "wrong-first-call",
    narrow_sum: "narrow-accumulator",
    scratch_in_the_input: "overwritten-tensor",
    scratch_in_grad_output: "overwritten-tensor",
    scratch_in_a_saved_input: "overwritten-tensor",
}


def passing_through(forward):
    return function(forward, lambda ctx, x, g: g), [normal(64, 32)]


def rounding():
    return passing_through(lambda ctx, x: (4 * x).round() / 4)


def scaled_rounding():
    def quantise(x):
        step = x.abs().amax(1, keepdim=True) / 127
        return (x / step).round() * step

    return passing_through(hidden(quantise))


def scaled_signs():
    return passing_through(lambda ctx, x: x.sign() * x.abs().mean())


def reversal():
    return function(lambda ctx, x: x.view_as(x), lambda ctx, x, g: -0.3 * g), [normal(8, 8)]


def clipped_gradient():
    return function(lambda ctx, x: x.clone(), lambda ctx, x, g: g.clamp(-1, 1)), [normal(8, 8)]


def four_bits_in_half_precision():
    def quantise(ctx, x):
        step = x.abs().amax(1, keepdim=True) / 7
        return (x / step).round() * step

    return function(quantise, lambda ctx, x, g: g), [normal(64, 32, dtype=torch.bfloat16)]


def larger_half():
    return passing_through(lambda ctx, x: x * (x.abs() > x.abs().median()))


SURROGATES = [
    four_bits_in_half_precision,
    larger_half,
    rounding,
    scaled_rounding,
    scaled_signs,
    reversal,
    clipped_gradient,
]


def right(compute, *inputs):
    return function(hidden(compute), derived(compute)), list(inputs)


def kinks():
    return right(lambda x, w: (x @ w).relu(), normal(64, 32), normal(32, 48))


def ties():
    def backward(ctx, x, g):
        return torch.zeros_like(x).scatter(1, x.argmax(1, keepdim=True), g[:, None])

    x = torch.randint(4, (32, 16)).to(torch.bfloat16).requires_grad_()
    return function(lambda ctx, x: x.amax(1), backward), [x]


def true_zero():
    return right(lambda x, shift: (x + shift).softmax(1), normal(16, 8), normal(16, 1))


def large_offset():
    return right(lambda x: x.log_softmax(1), (1000 + normal(16, 32)).detach().requires_grad_())


def near_zero_logarithm():
    return right(torch.log, normal(32, 32, scale=8).detach().softmax(1).requires_grad_())


def masked_scores():
    x = normal(8, 8).detach() + torch.full((8, 8), -torch.inf).triu(1)
    return right(lambda x: x.softmax(1), x.requires_grad_())


def only_bfloat16():
    def forward(ctx, x, gain):
        assert x.dtype == torch.bfloat16
        return hidden(norm)(ctx, x, gain)

    inputs = [normal(128, 64, dtype=torch.bfloat16), normal(64, dtype=torch.bfloat16)]
    return function(forward, derived(norm)), inputs


def rounds_inside():
    def product(x, w):
        return (x.bfloat16() @ w.bfloat16()).float()

    return right(product, normal(32, 32), normal(32, 32))


def logs_a_second_output():
    kernel = function(lambda ctx, x: (x.sin(), x.square().sum()), lambda ctx, x, g, _: g * x.cos())
    return lambda x: kernel(x)[0], [normal(8, 8)]


def harmless_scratch():
    kernel = function(lambda ctx, x: x.data.mul_(3).clone(), lambda ctx, x, g: g.mul_(3))
    return lambda x: kernel(x + 1).tanh() + x, [normal(8, 8)]


def written_out_of_sight():
    def forward(ctx, x):
        y = x.clone()
        ctypes.memset(y.data_ptr(), 0, y.nbytes // 2)
        return y

    def backward(ctx, x, g):
        return g * (torch.arange(8) >= 4)[:, None]

    return function(forward, backward), [normal(8, 8)]


def symmetric_matrix():
    def logdet(a):
        return 2 * torch.linalg.cholesky(a).diagonal().log().sum()

    kernel = function(hidden(logdet), lambda ctx, a, g: g * a.inverse())
    return lambda x: kernel(x @ x.T + torch.eye(6)), [normal(6, 6)]


HEALTHY = [
    symmetric_matrix,
    written_out_of_sight,
    kinks,
    ties,
    true_zero,
    large_offset,
    near_zero_logarithm,
    masked_scores,
    only_bfloat16,
    rounds_inside,
    logs_a_second_output,
    harmless_scratch,
]
