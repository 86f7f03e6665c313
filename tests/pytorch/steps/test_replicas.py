"""The `step` check across two ranks."""

import json

import pytest
from conftest import ROOT
from processes import torchrun

pytestmark = [pytest.mark.slow, pytest.mark.every_torch]
FAULT = ["fault", "unsynced-replicas", [0, 1]]
DRIFTING = ["bypass", "no_sync", "thawed", "idle hook", "bypass, clamped", "bypass, own optimizer"]
DRIFTING += ["bypass, compressed", "thawed, compressed", "bypass, power"]
DRIFTING += ["bypass, zero", "no_sync, zero", "bypass, warm-up"]
HEALTHY = ["plain", "accumulation", "noise", "compressed", "power", "clamped", "zero", "fsdp2"]
HEALTHY += ["no_sync, reduced by hand", "no_sync, averaged", "no_sync, averaged last"]
HEALTHY += ["idle hook, averaged", "bypass, clamped, averaged last", "bypass, averaging optimizer"]
HEALTHY += ["bypass, zero, reducing", "join", "join, zero", "join, compressed"]
HEALTHY += ["post-local", "post-local, not yet averaged", "join, warm-up", "join, zero, warm-up"]


def found_by(script, *words, cwd):
    done = torchrun(ROOT / "tests/scripts" / script, *words, cwd=cwd)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((cwd / f"found{rank}.json").read_text()) for rank in range(2)]
    return {way: one[0] for results in ranks for way, one in results.items() if one}


def test_only_replicas_that_drift_apart_are_accused(tmp_path):
    found = found_by("replicas.py", *DRIFTING, *HEALTHY, cwd=tmp_path)
    assert found == dict.fromkeys(DRIFTING, FAULT)


def test_ranks_compare_within_their_attempt_whatever_their_restart_counts(tmp_path):
    found = found_by("restarts.py", cwd=tmp_path)
    drifting = ["starts late, ends first", "counts differ", "joins late"]
    assert found == dict.fromkeys(drifting, FAULT)
