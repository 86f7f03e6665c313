"""No secret of a command line or a script reaches a file, or a line that gradsan prints."""

import re
import shlex

import pytest
from test_cli import save_report
from test_outputs import FILES, FINDING, contents

TOKEN = "hf_" + "aB3" * 11
FAULTY = f"""
import os, torch
os.chdir("data")

class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sin()

    @staticmethod
    def backward(ctx, gradient, hub="{TOKEN}"):
        return 2 * gradient

w = torch.randn(8, requires_grad=True)
for _ in range(3):
    Doubled.apply(w).sum().backward()
"""


def stored(folder):
    return b"".join(text for path, text in contents(folder).items() if path != folder / "train.py")


def test_a_commands_values_are_not_stored(cli, tmp_path):
    words = [
        "env",
        "MY_KEY=value1",
        "sh",
        "-c",
        "true value2",
        "--url=s3://me:value3@host",
        "-kvalue4",
    ]
    result = cli("run", *FILES, *words, "--password", "4711", "--lr", "3e-4", ".", cwd=tmp_path)
    assert not re.search(rb"value\d|\b4711\b", stored(tmp_path))
    assert shlex.split(result.report["subject"]) == result.report["invocation"]["after"][1:]
    assert result.report["invocation"]["after"][-5:] == ["--password", "***", "--lr", "3e-4", "."]


def test_an_earlier_releases_report_loses_its_secrets(cli, tmp_path):
    words = ["sh", "train.sh", "--api-key", "value1", "--name", "value2"]
    invocation = {"before": ["gradsan"], "after": ["--", *words]}
    more = {"command": "run", "subject": shlex.join(words), "invocation": invocation}
    old = save_report(tmp_path / "old.json", "warn", findings=[FINDING], **more)
    (tmp_path / "new").mkdir()
    assert "value1" not in cli("report", old, *FILES, cwd=tmp_path / "new").stdout
    assert not re.search(rb"value\d", stored(tmp_path / "new"))


def test_next_carries_the_writable_folders(cli, tmp_path):
    invocation = {"script": ["train.py"], "writable": ["a b", "c"]}
    more = {"command": "check", "invocation": invocation, "findings": [FINDING]}
    result = cli("report", save_report(tmp_path / "r.json", "warn", **more))
    assert "gradsan fix --writable 'a b' --writable c --script train.py" in result.stdout


@pytest.mark.slow
def test_a_run_prints_what_can_be_pasted_and_stores_less(cli, tmp_path):
    (tmp_path / "train.py").write_text(FAULTY)
    (tmp_path / "data").mkdir()
    words = ["train.py", "--model", "gpt2", "--api-key", "value1", "data"]
    result = cli("run", "--kernels", "--dump", "fault", *FILES, *words, cwd=tmp_path)
    assert result.status == 1, result.stderr
    assert "--script train.py --model gpt2 --api-key '***' data" in result.stderr
    assert (tmp_path / "fault/case.py").exists() and TOKEN not in result.stderr
    assert not any(word.encode() in stored(tmp_path) for word in ("gpt2", "value1", TOKEN))
    later = cli("report", tmp_path / "r.json").stdout
    assert "--model '<omitted>' --api-key '***' data" in later and "left out" in later
    assert cli("run", "--dump", "fault", "true", cwd=tmp_path).status == 3
    with (tmp_path / "fault/case.py").open("a") as case:
        case.write("# My note\n")
    assert "has been changed" in cli("run", "--dump", "fault", "true", cwd=tmp_path).stderr


@pytest.mark.slow
def test_a_scripts_error_does_not_give_its_key_away(cli, tmp_path):
    (tmp_path / "train.py").write_text("import sys\nraise ValueError(f'refused {sys.argv[2]}')")
    result = cli("check", *FILES, "--script", "train.py", "--api-key", "value1", cwd=tmp_path)
    assert "refused ***" in result.stdout + result.stderr
    assert b"value1" not in stored(tmp_path) + (result.stdout + result.stderr).encode()
