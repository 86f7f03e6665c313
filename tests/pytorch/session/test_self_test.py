"""On a PyTorch that gradsan has not seen, a pass waits for a planted fault to be caught."""

import os

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import torch
weight = torch.ones(3, requires_grad=True)
torch.compile(lambda w: w.exp().sum(), backend="aot_eager")(weight).backward()
"""
# Makes a build of the future, and notes each self-test. `change` is what else is new in it.
STARTUP = """
import os, sys, torch
torch.__version__ = type(torch.__version__)("2.99.0.dev1")
if sys.orig_argv[-1].endswith("self_test"):
    with open({log!r}, "a") as log:
        print(repr(os.environ["CUDA_VISIBLE_DEVICES"]), file=log)
    {change}
"""
BLIND = (
    "import gradsan.pytorch.replay.operators as o; "
    "o._SHORTCUTS[torch.ops.aten.cos.default] = torch.tanh"
)


@pytest.mark.parametrize(
    ("change", "verdict", "words", "tests"),
    [
        ("pass", "pass", None, 1),
        (BLIND, "inconclusive", "missed", 1),
        pytest.param("os._exit(9)", "pass", "could not run", 2, marks=pytest.mark.exhaustive),
    ],
    ids=["caught", "missed", "broken"],
)
@pytest.mark.long
def test_a_new_build(cli, tmp_path, change, verdict, words, tests):
    log = tmp_path / "log"
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "sitecustomize.py").write_text(STARTUP.format(log=str(log), change=change))
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    for _ in range(2):
        variables = {"PYTHONPATH": path, "XDG_CACHE_HOME": tmp_path}
        report = cli("run", tmp_path / "train.py", env=variables).report
        said = " ".join([report["reason"] or "", *report.get("notes", ())])
        assert report["verdict"] == verdict
        assert words in said if words else not said
    assert log.read_text().split() == ["''"] * tests
