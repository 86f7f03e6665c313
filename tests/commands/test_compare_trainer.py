"""`gradsan compare` on the real Trainer of transformers, which saves checkpoints as it goes."""

import shlex
import sys

import pytest
from conftest import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.launchers]

PYTHON = shlex.quote(sys.executable)
SCRIPT = shlex.quote(str(ROOT / "tests/scripts/launched/gpt2.py"))
TORCHRUN = f"{PYTHON} -m torch.distributed.run --standalone --local-addr=127.0.0.1"
VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def passing_comparison(cli, folder, a, b):
    before = contents(folder)
    result = cli("compare", a, b, cwd=folder, env=VARIABLES)
    assert result.status == 0, result.stdout + result.stderr
    assert (result.report["verdict"], result.report["findings"]) == ("pass", [])
    assert contents(folder) == before
    comparison = result.report["comparison"]
    assert (comparison["steps"], comparison["parameters"]) == (4, 28)
    return comparison


def test_one_rank_against_two_that_accumulate(cli, tmp_path):
    earlier = tmp_path / "out/checkpoint-2/model.safetensors"
    earlier.parent.mkdir(parents=True)
    earlier.write_text("of an earlier run")
    one = f"{PYTHON} {SCRIPT} --dropout=0"
    two = f"{TORCHRUN} --nproc-per-node=2 {SCRIPT} --dropout=0 --accumulate=2"
    comparison = passing_comparison(cli, tmp_path, one, two)
    assert [side["ranks"] for side in comparison["sides"]] == [1, 2]


def test_a_resumed_run_against_an_uninterrupted_one(cli, tmp_path):
    """Trainer restores the generators too, so dropout can stay on."""
    train = f"{PYTHON} {SCRIPT}"
    comparison = passing_comparison(cli, tmp_path, train, f"{train} --stop=2 && {train} --resume")
    assert not comparison["without_dropout"]
