"""The seeds of the generators that a script leaves to the system."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT


@pytest.mark.slow
@pytest.mark.every_torch
@pytest.mark.real_process
@pytest.mark.long
def test_each_generator_repeats_and_draws_numbers_of_its_own():
    command = [sys.executable, ROOT / "tests/scripts/compared/draws.py"]
    first, second = (json.loads(subprocess.check_output(command + w)) for w in ([], ["noisy"]))
    assert first["draws"] == second["draws"]
    draws = [number for process in first["draws"] for number in process]
    assert len(set(draws)) == len(draws) > 90
    assert not set(first["names"]) & set(second["names"])
    assert first["seeded"] == [random.Random(1).random(), np.random.default_rng(1).random()]
