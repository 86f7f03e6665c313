"""The `step` check across two ranks."""

import json

import pytest
from conftest import ROOT
from processes import torchrun


@pytest.mark.slow
@pytest.mark.every_torch
def test_only_replicas_that_drift_apart_are_accused(tmp_path):
    done = torchrun(ROOT / "tests/scripts/replicas.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((tmp_path / f"found{rank}.json").read_text()) for rank in range(2)]
    found = {way: one[0] for results in ranks for way, one in results.items() if one}
    fault = ["fault", "unsynced-replicas", [0, 1]]
    assert found == dict.fromkeys(["bypass", "no_sync", "thawed"], fault)
