"""The `kernel` check beside `gradcheck` and `opcheck`: what each catches, and what ours costs.

    python -m bench kernel_check

`gradcheck` gets float64 inputs and its fast mode. `opcheck` takes only operators, so it gets each
function as one, with the same backward.
"""

import itertools
import statistics
import warnings

import torch
from cases import kernels
from cases.kernels import FAULTY, HEALTHY, SURROGATES, derived, function, hidden, norm, normal

import gradsan

ERRORS = (0.0005, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)
SEEDS = 10
_numbers = itertools.count()


def ours(kernel, inputs):
    with gradsan.watch(kernels=True, on_finding=lambda _: None) as watch:
        output = kernel(*inputs)
        output.backward(torch.randn_like(output))
    return bool(watch.report.findings)


def gradcheck(kernel, inputs):
    wide = [one.detach().double().requires_grad_() for one in inputs]
    return not torch.autograd.gradcheck(kernel, wide, fast_mode=True, raise_exception=False)


def opcheck(kernel, inputs):
    example, name = kernel(*inputs).detach(), f"bench::kernel{next(_numbers)}"

    @torch.library.custom_op(f"{name}_backward", mutates_args=())
    def backward(xs: list[torch.Tensor], g: torch.Tensor) -> list[torch.Tensor]:
        with (
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False),
            torch.enable_grad(),
        ):
            leaves = [x.detach().requires_grad_() for x in xs]
            found = torch.autograd.grad(kernel(*leaves), leaves, g, materialize_grads=True)
        return [one.detach().clone() for one in found]

    @torch.library.custom_op(name, mutates_args=())
    def forward(xs: list[torch.Tensor]) -> torch.Tensor:
        return kernel(*xs).clone()

    forward.register_fake(lambda xs: xs[0].new_empty(example.shape, dtype=example.dtype))
    backward.register_fake(lambda xs, g: [torch.empty_like(x) for x in xs])
    forward.register_autograd(
        lambda ctx, g: backward(list(ctx.saved_tensors), g),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0]),
    )
    results = torch.library.opcheck(forward, (inputs,), raise_exception=False)
    return any(result != "SUCCESS" for result in results.values())


def alarms(method, makers):
    """A method that raises has raised an alarm."""
    count = 0
    for make in makers:
        torch.manual_seed(0)
        try:
            count += method(*make())
        except Exception:
            count += 1
    return f"{count} of {len(makers)}"


def planted(dtype, error, *, is_hidden):
    """The gradient of a layer norm's input, with that much noise in a fixed pattern."""
    pattern = torch.randn(256, 64).sign()
    forward = hidden(norm) if is_hidden else lambda ctx, *args: norm(*args)
    kernel = function(forward, derived(norm, lambda gradient: gradient * (1 + error * pattern)))
    return kernel, [normal(256, 64, dtype=dtype), normal(64, dtype=dtype)]


def is_always_caught(dtype, error, is_hidden):
    seeds = map(torch.manual_seed, range(SEEDS))
    return all(ours(*planted(dtype, error, is_hidden=is_hidden)) for _ in seeds)


def calls(make):
    """Of forward and of backward, besides the step's own, for each shape."""
    kernels.CALLS[0] = 0
    kernel, inputs = make()
    kernel(*inputs).sum().backward()
    plain, kernels.CALLS[0] = kernels.CALLS[0], 0
    ours(*make())
    return kernels.CALLS[0] - plain


def main():
    warnings.simplefilter("ignore")
    wrong = [lambda make=make: make(True) for make in FAULTY]
    right = [*(lambda make=make: make(False) for make in FAULTY), *HEALTHY, *SURROGATES]
    print(f"torch {torch.__version__}")
    for name, method in (("gradsan", ours), ("gradcheck", gradcheck), ("opcheck", opcheck)):
        print(f"{name:10} caught {alarms(method, wrong)}, false alarms {alarms(method, right)}")
    for dtype, is_hidden in itertools.product((torch.float32, torch.bfloat16), (False, True)):
        least = next((one for one in ERRORS if is_always_caught(dtype, one, is_hidden)), None)
        body = "hidden" if is_hidden else "PyTorch"
        print(f"{dtype}, {body} body: the smallest error caught on {SEEDS} seeds is {least:.2%}")
    for name, makers in (("right", right), ("wrong", wrong)):
        counts = list(map(calls, makers))
        print(f"calls of a {name} kernel: median {statistics.median(counts)}, most {max(counts)}")


if __name__ == "__main__":
    main()
