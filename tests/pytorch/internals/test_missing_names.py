"""A private name that PyTorch lacks is named, with the version, and never ends in a pass."""

import pytest
import torch

import gradsan

CASE = """
import torch._dynamo
del torch._C._has_storage
def case(device): return torch.nn.Linear(2, 2), (torch.ones(2),)
"""


def lack_of(name):
    return f"PyTorch {torch.__version__} lacks a private name that gradsan needs: ", name


@pytest.mark.parametrize(
    "name", ["_current_autograd_node", "_current_graph_task_id", "_has_storage"]
)
def test_a_watched_job_goes_on(monkeypatch, name):
    layer = torch.nn.Linear(2, 2)
    torch._dynamo.reset()
    with gradsan.watch() as watch:
        monkeypatch.delattr(torch._C, name)
        torch.compile(layer, backend="aot_eager")(torch.ones(2)).sum().backward()
    assert layer.bias.grad.tolist() == [1, 1] and watch.report.verdict == "inconclusive"
    assert all(part in watch.report.to_json() for part in lack_of(name)), str(watch.report)


@pytest.mark.slow
def test_a_check_stops_and_does_not_blame_the_program(cli, tmp_path):
    (tmp_path / "case.py").write_text(CASE)
    result = cli("check", tmp_path / "case.py", env={"COLUMNS": "1000"})
    assert result.status == 2 and "raised" not in result.stderr
    assert all(part in result.stderr for part in lack_of("_has_storage")), result.stderr
