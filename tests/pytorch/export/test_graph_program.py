"""A Dynamo graph, written as a case file, is the same program."""

import ast

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from gradsan.pytorch.export.graph_program import capture, write_case
from gradsan.pytorch.export.graph_source import plain_text
from gradsan.pytorch.export.graph_steps import UnwritableError
from gradsan.pytorch.program.case import load_case


def captured(function, *args, **keywords):
    programs = []

    def backend(module, examples):
        def call(*inputs):
            programs.append(capture(module, inputs))
            return module(*inputs)

        return call

    torch._dynamo.reset()
    result = torch.compile(function, backend=backend, fullgraph=True, **keywords)(*args)
    return programs[0], result


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, left, right):
        ctx.save_for_backward(left, right)
        return left @ right.t()

    @staticmethod
    def backward(ctx, up):
        left, right = ctx.saved_tensors
        return 2 * up @ right, up.t() @ left


def busy(x, w, scale):
    with torch.autocast("cpu", torch.bfloat16):
        y = checkpoint(lambda x: (x @ w).sin(), x, use_reentrant=False)
    with torch.no_grad():
        frozen = -(w.T * scale)
    y = y.float()
    y[0] = float("-1.5")
    y += x.shape[0]
    z = Doubled.apply(y, w - (frozen - w))[..., None, 1:]
    return torch.nn.functional.gelu(z) * torch.linalg.norm(y.max(1).values.to(x.device))


@pytest.mark.every_torch
@pytest.mark.parametrize("dynamic", [False, True])
def test_values_and_gradients_are_those_of_the_graph(tmp_path, dynamic):
    x, w = torch.randn(4, 3).t(), torch.randn(4, 4, requires_grad=True)
    program, result = captured(busy, x, w, 2.5, dynamic=dynamic)
    tangent = torch.randn_like(result)
    result.backward(tangent)
    path = write_case(tmp_path, program.with_tangents([tangent]))
    function, args = load_case(str(path)).module.case("cpu")
    assert args[0].stride() == x.stride()
    for run in (function, torch.compile(function, backend="aot_eager")):
        again = run(*args)
        torch.testing.assert_close(again, result)
        torch.testing.assert_close(torch.autograd.grad(again.sum(), args[1])[0], w.grad)


def test_aliases_gaps_and_the_ambient_autocast_are_kept(tmp_path):
    def shifted(left, right, wide, w):
        left.add_(1)
        return (right + wide) @ w

    memory, w = torch.randn(5, 8), torch.randn(4, 2, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        arguments = (memory[1:4, :4], memory[2:, ::2], torch.randn(4).expand(3, 4), w)
        program, result = captured(shifted, *arguments)
    function, args = load_case(str(write_case(tmp_path, program))).module.case("cpu")
    assert [arg.stride() for arg in args] == [arg.stride() for arg in arguments]
    assert [arg.requires_grad for arg in args] == [False, False, False, True]
    torch.testing.assert_close(function(*args), result, rtol=0, atol=0)


def test_the_users_text_stays_in_its_comment(tmp_path):
    program, _ = captured(lambda x: x.sin(), torch.randn(2))
    title = 'coding: ascii """\nraise SystemExit\r\u2028é'
    source = write_case(tmp_path, program, title).read_bytes()
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    assert plain_text(title).encode() in source


def test_an_operator_of_the_users_is_refused_by_name():
    @torch.library.custom_op("graph_program_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    with pytest.raises(UnwritableError, match=r"graph_program_test\.twice"):
        captured(lambda x: twice(x), torch.randn(2))
