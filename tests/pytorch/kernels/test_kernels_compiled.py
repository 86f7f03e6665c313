"""The `kernel` check beside torch.compile, and through the commands."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, UNGUARDED

import gradsan
from gradsan.testing import assert_gradients

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]
SCRIPT = ROOT / "tests/scripts/kernels/silu.py"


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3

    @staticmethod
    def backward(ctx, g):
        return ctx.factor * g * ctx.saved_tensors[0] ** 2, None


@torch.library.custom_op("gradsan_tests::cube", mutates_args=())
def cube(x: torch.Tensor, factor: int) -> torch.Tensor:
    return x**3


def remember(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.factor = inputs[1]


cube.register_fake(lambda x, factor: torch.empty_like(x))
cube.register_autograd(Cube.backward, setup_context=remember)
KERNELS = {"Cube": Cube.apply, "gradsan_tests::cube": cube}


@pytest.mark.every_torch
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("reruns", "factor"), [(False, 2), (True, 2), (True, 3)])
def test_inside_a_compiled_graph(name, reruns, factor):
    kernel = KERNELS[name]
    step = torch.compile(
        lambda x: kernel(x.sin(), factor).sum(), backend="aot_eager", fullgraph=True
    )
    with gradsan.watch(kernels=reruns, on_finding=lambda _: None) as watch:
        step(torch.randn(8, requires_grad=True)).backward()
    report, is_judged = watch.report, reruns or name == "Cube"
    assert [one.kernel for one in report.findings] == [name] * (is_judged and factor == 2)
    assert (report.coverage["kernels"][name] is None) == is_judged
    assert report.coverage["graphs_judged"] == 1 and (report.verdict != "inconclusive") == is_judged


def test_check_does_it_by_default():
    x, keywords = torch.randn(8, requires_grad=True), {"backend": "aot_eager"}
    assert_gradients(Cube.apply, (x, 3), compile=keywords)
    with pytest.raises(AssertionError, match="derivative of its forward for x"):
        assert_gradients(Cube.apply, (x, 2), compile=keywords)


def test_a_program_that_compiles_nothing_gets_a_verdict():
    program = torch.compiler.disable(lambda x: Cube.apply(x, 3))
    assert gradsan.check(program, (torch.randn(8, requires_grad=True),)).verdict == "pass"


def test_a_recomputation_that_dynamo_does_not_compile():
    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x, ctx.state = x, torch.get_rng_state()
            return F.dropout(x, 0.5) * 3

        @staticmethod
        def backward(ctx, g):
            with torch.random.fork_rng([]):
                torch.set_rng_state(ctx.state)
                return F.dropout(torch.ones_like(g), 0.5) * 3 * g

    report = gradsan.check(
        lambda x: Recompute.apply(2 * x), (torch.randn(256, requires_grad=True),)
    )
    assert [(one.kernel, one.mechanism) for one in report.findings] == [
        ("Recompute", "repeated-random-draw")
    ]


def test_run_judges_a_function_unless_it_is_trusted(cli, tmp_path):
    trusting = cli("run", "--trust", "SiLU", SCRIPT, cwd=tmp_path)
    assert trusting.status == 0 and "trust: 2 gradients through SiLU" in " ".join(
        trusting.stderr.split()
    )
    assert cli("run", SCRIPT, cwd=tmp_path).status == 1
    assert cli("check", "--trust", "SiLU", SCRIPT, cwd=tmp_path).report["findings"] == []
    script = cli("check", "--trust", "SiLU", *UNGUARDED, "--script", SCRIPT, cwd=tmp_path)
    assert script.report["coverage"]["trusted"] == ["SiLU"]
    asked = cli("run", "--kernels", "--json", "known.json", SCRIPT, cwd=tmp_path)
    assert (asked.status, asked.stdout) == (1, trusting.stdout)
    assert cli("run", "--kernels", "--baseline", "known.json", SCRIPT, cwd=tmp_path).status == 0


@pytest.mark.parametrize("words", [[*UNGUARDED, "--script", SCRIPT], [SCRIPT]])
@pytest.mark.long
def test_repro_writes_the_kernel_alone(cli, tmp_path, words):
    result = cli("repro", "-o", "out", *words, cwd=tmp_path)
    assert result.status == 0, result.stdout + result.stderr
    script = tmp_path / "out/repro.py"
    assert "optimizer" not in script.read_text() and "gradsan" not in script.read_text()
    assert subprocess.run([sys.executable, script]).returncode == 1
    script.write_text(script.read_text().replace("g * s", "g * s * (1 + x * (1 - s))"))
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.exhaustive
def test_fix_does_not_blame_the_compiler(cli):
    result = cli("fix", SCRIPT)
    assert result.status == 1 and "mend that line" in " ".join(result.report["notes"])
