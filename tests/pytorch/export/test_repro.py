"""`gradsan repro`: its measure, its edits, its files, and the whole command."""

import os
import runpy
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from plain import has_fault
from test_graph_program import captured

from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.repro import edits
from gradsan.pytorch.repro.oracle import Rounding, find_oracle
from gradsan.pytorch.repro.output import Output
from gradsan.pytorch.repro.script import Setting, graph_source

pytestmark = pytest.mark.slow

THREE = ["repro.py", "test_regression.py", "issue.md"]
TOKEN = "hf_" + "aB3" * 11
BFLOAT16 = Rounding(torch.finfo(torch.bfloat16).eps, trusts_float64=True)

# Only compiled code doubles the gradient, and only on account of what is around the graph.
OUTSIDE_THE_GRAPH = """
from pathlib import Path
import torch
from layers import scaled

def model(x):
    y = scaled(x)
    torch._dynamo.graph_break()
    return y * (2 if torch.compiler.is_compiling() else 1)

def case(device):
    size = int(Path(__file__).with_name("size.txt").read_text())
    return model, (torch.randn(size, device=device, requires_grad=True),)
"""


def loss_with(saved_rounding, forward_rounding):
    """A log-softmax loss whose two passes see the logits through these functions."""

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits):
            log_sum = forward_rounding(logits).logsumexp(1, keepdim=True)
            ctx.save_for_backward(saved_rounding(logits), log_sum)
            return (log_sum[:, 0] - forward_rounding(logits)[:, 0]).mean()

        @staticmethod
        def backward(ctx, up):
            logits, log_sum = ctx.saved_tensors
            gradient = (logits - log_sum).exp()
            gradient[:, 0] -= 1
            return up * gradient / len(logits)

    return Loss.apply


def rounded(logits):
    return logits.bfloat16().to(logits.dtype)


@pytest.mark.parametrize(
    ("saved", "forward", "is_fault"),
    [(rounded, torch.clone, True), (torch.clone, torch.clone, False)],
)
def test_the_measure_tells_split_rounding_from_another_consistent_rounding(
    saved, forward, is_fault
):
    class Compared(Setting):
        compiled = "lambda f: other"

    def case(device):
        return loss_with(rounded, rounded), (torch.normal(1000, 2, (64, 32)).requires_grad_(),)

    names = {"case": case, "other": loss_with(saved, forward)}
    oracle = find_oracle(names, [Compared("cpu", 0)], BFLOAT16)
    assert (oracle is not None) == is_fault
    if is_fault:
        assert oracle.summed
        assert oracle.floor < oracle.limit < oracle.error


def load(folder, program):
    return runpy.run_path(graph_source(program).write_case(folder))["case"]("cpu")


def test_a_cut_has_the_values_and_gradients_that_it_had_in_the_whole(tmp_path):
    def chain(x, w):
        return (x.sin() @ w).max(1).values.exp().sum()

    x, w = torch.randn(6, 4), torch.randn(4, 5, requires_grad=True)
    program, result = captured(chain, x, w)
    result.backward(torch.tensor(3.0))
    cutter = edits.Cutter(program.with_tangents([torch.tensor(3.0)]), "cpu", 0)
    part = cutter.cut([1, 3])
    assert [step.target for step in part.steps] == ["operator.matmul", ".max", "operator.getitem"]
    function, args = load(tmp_path, part)
    peak = function(*args)
    torch.testing.assert_close(peak, (x.sin() @ w).amax(1))
    torch.testing.assert_close(torch.autograd.grad(peak.sum(), args[0])[0], w.grad)


def test_seeded_and_resized_inputs_keep_their_spread_layout_and_range(tmp_path):
    x = torch.normal(50, 3, (64, 40)).t().requires_grad_()
    program, _ = captured(lambda x, at: x.gather(1, at), x, torch.randint(0, 64, (40, 30)))
    smaller = edits.resized(edits.with_seeded(program, edits.stored_names(program)), 64, 16)
    function, (x, at) = load(tmp_path, smaller)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["repro.py"]
    assert (x.shape, x.stride(), x.requires_grad) == ((40, 16), (1, 40), True)
    assert (x.mean().item(), x.std().item()) == pytest.approx((50, 3), abs=1)
    assert function(x, at).shape == (40, 30)


def test_one_output_keeps_its_sources_and_the_writes_in_place():
    def both(x, y, state):
        state[0] = 1
        return y.cos(), (x * state).sin()

    program, _ = captured(both, *torch.randn(3, 4).clone().unbind())
    part = edits.with_one_output(program, program.results[1])
    assert [step.target for step in part.steps] == ["operator.setitem", "operator.mul", ".sin"]
    assert sorted(part.inputs) == ["state", "x"]


def test_a_reproducer_holds_no_secret_and_names_what_it_lacks(cli, tmp_path):
    reads_settings = f"""
COMPILE = {{"backend": "aot_eager"}}
HUB = "{TOKEN}"
assert len(HUB) > 30 and open(".env").read()
"""
    (tmp_path / "case.py").write_text(OUTSIDE_THE_GRAPH + reads_settings)
    (tmp_path / "layers.py").write_text("def scaled(x):\n    return 3 * x\n")
    (tmp_path / ".env").write_text("COLOUR=vermilion")
    (tmp_path / "size.txt").write_text("5")
    for name, mode in (("size.txt", 0o600), ("case.py", 0o640)):
        (tmp_path / name).chmod(mode)
    result = cli("repro", "case.py", "-o", "out", "--device=cpu", "--budget=0.01", cwd=tmp_path)
    repro, out = result.report["repro"], tmp_path / "out"
    assert result.status == 0, result.stdout
    assert (repro["left_out"], repro["masked"]) == (["repro_case/.env"], ["repro_case/case.py"])
    assert "repro_case/.env" in result.stdout and "`.env`" in (out / "issue.md").read_text()
    everything = "".join(path.read_text() for path in out.rglob("*") if path.is_file())
    assert TOKEN not in everything and "vermilion" not in everything
    assert (out / "repro_case/size.txt").stat().st_mode & 0o077 == 0
    assert (out / "issue.md").stat().st_mode & 0o007 == 0
    alone = run_alone(out / "repro.py", cwd=tmp_path)
    assert alone.returncode == 2 and "First supply .env" in alone.stderr


def test_a_case_is_never_replaced_by_its_reproducer(cli, tmp_path):
    (tmp_path / "repro.py").write_text("mine")
    result = cli("repro", tmp_path / "repro.py", "-o", tmp_path)
    assert (result.status, (tmp_path / "repro.py").read_text()) == (2, "mine")


def test_nothing_is_written_without_a_fault(cli, tmp_path):
    (tmp_path / "fine.py").write_text(
        "import torch\n"
        "COMPILE = {'backend': 'aot_eager'}\n"
        "def case(device): return (lambda x: x.sin()), (torch.randn(4, requires_grad=True),)\n"
    )
    result = cli("repro", tmp_path / "fine.py", "-o", tmp_path / "out", "--device", "cpu")
    assert (result.status, result.report["repro"]["files"]) == (1, [])
    assert not (tmp_path / "out").exists()


def run_alone(*words, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, *words]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)


@pytest.mark.exhaustive
def test_a_fault_outside_the_graphs_moves_with_its_neighbours(cli, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "case.py").write_text(OUTSIDE_THE_GRAPH + "COMPILE = {'backend': 'aot_eager'}\n")
    (home / "layers.py").write_text("def scaled(x):\n    return 3 * x\n")
    (home / "size.txt").write_text("5")
    (home / "unrelated.txt").write_text("private")
    result = cli("repro", "home/case.py", "-o", "out", "--device", "cpu", cwd=tmp_path)
    repro = result.report["repro"]
    assert (result.status, repro["shrunk"], repro["holds_user_data"]) == (0, False, True)
    copied = [f"repro_case/{name}" for name in ("case.py", "layers.py", "size.txt")]
    assert repro["files"] == THREE + copied
    home.rename(tmp_path / "gone")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert "assert 1.0 <" in run_alone("-m", "pytest", "-q", moved, cwd=tmp_path).stdout


def test_a_cure_is_in_force_in_the_fresh_process(tmp_path):
    (tmp_path / "repro.py").write_text(
        "import torch._inductor.config\n"
        "print(torch.__version__, 'error 1, limit 0')\n"
        "raise SystemExit(not torch._inductor.config.emulate_precision_casts)\n"
    )
    cure = Variant(options={"emulate_precision_casts": True})
    output = Output(str(tmp_path), "train.py", tmp_path, is_case=False)
    assert output.run(cure, caching=False) == (0, f"{torch.__version__} error 1, limit 0")


@pytest.mark.real_process
def test_a_fault_inside_a_graph_shrinks_to_a_script_with_random_inputs(cli, tmp_path):
    # This fault is the partitioner's, so it needs no generated code.
    known = ROOT / "python/gradsan/catalogue/recompute_reads_mutated_buffer.py"
    (tmp_path / "case.py").write_text(known.read_text() + "COMPILE = {'backend': 'aot_eager'}\n")
    if not has_fault(tmp_path / "case.py"):
        pytest.skip("plain PyTorch does not show the fault")
    result = cli("repro", "case.py", "-o", "out", "--device", "cpu", cwd=tmp_path)
    repro = result.report["repro"]
    assert (result.status, repro["files"], repro["holds_user_data"]) == (0, THREE, False)
    assert repro["nodes_after"] <= repro["nodes_before"] / 2
    script, _, issue = ((tmp_path / "out" / name).read_text() for name in THREE)
    assert script in issue
    assert "It exits 1" in issue
