"""The manual gives the results of each benchmark."""

import re
import subprocess
import sys

import pytest
from conftest import ROOT


def bench(*words):
    command = [sys.executable, "-m", "bench", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.real_process
def test_the_manual_names_the_benchmarks_that_there_are():
    listed = set(re.findall(r"^  (\w+)", bench().stdout, re.MULTILINE))
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert listed and listed == set(re.findall(r"python -m bench ([a-z_]+)", manual))
    assert "no benchmark called" in bench("nothing").stderr
