"""Eager jobs under the commands."""

import subprocess
import sys

import pytest
from conftest import ROOT, UNGUARDED, read_report
from processes import torchrun

pytestmark = pytest.mark.slow

SCRIPT = """
import sys, torch
torch.manual_seed(0)
layer = torch.nn.Linear(4, 6)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
for _ in range(3):
    scores = layer(torch.randn(10, 3, 4)).log_softmax(-1) + float(sys.argv[1])
    loss = torch.nn.functional.ctc_loss(scores, torch.randint(1, 6, (3, 4)), [10] * 3, [4] * 3)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_healthy_job_passes_and_a_wrong_call_is_written_out(cli, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert cli("run", "train.py", 0, cwd=tmp_path).status == 0
    trusting = cli("run", "--trust", "_ctc_loss", "train.py", -1, cwd=tmp_path)
    assert (trusting.status, trusting.report["coverage"]["trusted"]) == (0, ["aten::_ctc_loss"])
    found = cli("repro", "-o", "bug", *UNGUARDED, "--script", "train.py", -1, cwd=tmp_path)
    assert (found.status, found.report["findings"][0]["line"]) == (0, 8), found.stderr
    alone = subprocess.run([sys.executable, tmp_path / "bug/repro.py"], capture_output=True)
    assert alone.returncode == 1 and b"error" in alone.stdout, alone.stderr
    followed = cli("versions", "--python", sys.executable, "bug/repro.py", cwd=tmp_path)
    (row,) = followed.report["versions"]
    assert (row["verdict"], row["mechanism"], row.get("cures")) == (
        "fault",
        "operator-derivative",
        None,
    )


PENALTY = """
import torch
class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()
    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]
w = torch.nn.Parameter(torch.randn(8))
torch.autograd.grad(Sine.apply(w).square().sum(), w, create_graph=True)[0].norm().backward()
"""


def test_a_wrong_second_derivative_leads_to_no_reproducer(cli, tmp_path):
    (tmp_path / "train.py").write_text(PENALTY)
    found = cli("run", "train.py", cwd=tmp_path)
    assert found.report["findings"][0]["mechanism"] == "wrong-second-derivative"
    assert found.status == 1 and "gradsan repro" not in found.stdout + found.stderr


@pytest.mark.launchers
def test_ddp_and_fsdp2_on_two_ranks(tmp_path):
    script = ROOT / "tests/scripts/eager_on_ranks.py"
    done = torchrun("-m", "gradsan", "run", "--json", "run.json", script, cwd=tmp_path)
    for rank in range(2):
        report = read_report(tmp_path / f"run.rank{rank}.json")
        coverage = report["coverage"]
        assert (report["verdict"], coverage["judged"], coverage["gradients"]) == ("pass", 10, 10), (
            done.stderr
        )
        assert coverage["kernels"] == {"Scatter": "it communicates with other ranks"}
        assert "without_gradient" not in coverage
