"""`gradsan record`, and `compare` on records and on what is none."""

import hashlib
import json
import shlex
import sys

import pytest
from conftest import ROOT, UNGUARDED

TRAIN = shlex.quote(str(ROOT / "tests/scripts/ways/train.py"))
# A record in format 1, which every later release must open: `record --steps 3` of its tiny.py.
STORED = ROOT / "tests/data/record1"


def train(words=""):
    return f"{shlex.quote(sys.executable)} {TRAIN} {words}"


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


@pytest.mark.slow
@pytest.mark.real_process
def test_a_resumed_run_is_compared_under_the_guard(cli, tmp_path):
    (tmp_path / "state.pt").write_text("the user's own checkpoint")
    before = contents(tmp_path)
    resumed = f"{train('fused stop=2')} && {train('fused resume')}"
    result = cli("compare", "--steps", 4, train("fused"), resumed, cwd=tmp_path)
    assert (result.status, result.report["comparison"]["steps"]) == (0, 4), result.stdout
    assert contents(tmp_path) == before


@pytest.mark.long
@pytest.mark.real_process
def test_a_python_that_imports_pytorch_by_itself_can_be_rewritten(cli, tmp_path):
    sides = (train(f"dropout=0.1 {words}") for words in ("accumulate=2", "bf16 masters"))
    comparison = cli("compare", *UNGUARDED, *sides, cwd=tmp_path).report["comparison"]
    assert comparison["without_dropout"] and comparison["in_float32"]


@pytest.mark.slow
def test_a_record_stands_for_its_command_and_keeps_no_secret(cli, tmp_path):
    def run(*words):
        return cli(words[0], *UNGUARDED, *words[1:], cwd=tmp_path)

    token = "hf_" + "aB3" * 12
    recorded = run("record", "-o", "a.gradsan", f"KEY={token} NAME=private {train('autocast')}")
    assert recorded.status == 0 and "RECORDED  36 parameters in 6 steps" in recorded.stdout
    assert "spoiled" in recorded.stderr
    stored = (tmp_path / "a.gradsan").read_bytes()
    assert token.encode() not in stored and b"private" not in stored

    same = run("compare", "a.gradsan", f"KEY={token} NAME=private {train('autocast accumulate=2')}")
    assert same.status == 0
    assert [side["runs"] for side in same.report["comparison"]["sides"]] == [0, 1]
    assert token not in same.stdout and "private" not in json.dumps(same.report)

    assert run("record", "-o", "b.gradsan", train("lr=0.0028")).status == 0
    other = run("compare", "--html", "page.html", "a.gradsan", "b.gradsan")
    assert [one["mechanism"] for one in other.report["findings"]] == ["other-settings"]
    page = (tmp_path / "page.html").read_text()
    assert "head.weight, step 5: error" in page and page.count('class="plot"') == 2


@pytest.mark.slow
def test_a_pipe_does_not_hide_a_crash(cli, tmp_path):
    result = cli("compare", *UNGUARDED, f"{train('resume')} 2>&1 | cat", train(), cwd=tmp_path)
    assert result.status == 2 and "A was ended by an exception" in result.stderr
    assert "FileNotFoundError" in result.stderr


@pytest.mark.slow
@pytest.mark.long
def test_a_record_cannot_be_run_again_without_dropout(cli, tmp_path):
    cli("record", *UNGUARDED, "-o", "a.gradsan", train("dropout=0.1"), cwd=tmp_path)
    result = cli(
        "compare", *UNGUARDED, "a.gradsan", train("dropout=0.1 accumulate=2"), cwd=tmp_path
    )
    assert (result.status, result.report["findings"]) == (3, [])
    assert "a record cannot be run again" in result.report["reason"]


@pytest.mark.slow
@pytest.mark.every_torch
@pytest.mark.parametrize(("rate", "status"), [(0.01, 0), (0.0101, 1)])
def test_a_record_of_format_1_opens(cli, rate, status):
    command = shlex.join([sys.executable, str(STORED / "tiny.py"), str(rate)])
    result = cli("compare", "--strict", *UNGUARDED, STORED / "tiny.gradsan", command)
    assert (result.status, result.report["comparison"]["steps"]) == (status, 3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "damaged"),
        (lambda whole: whole[:-999] + bytes([whole[-999] ^ 1]) + whole[-998:], "damaged"),
        (lambda whole: whole.replace(b"\n", b"\r\n"), "text mode"),
        (lambda whole: whole.replace(b"record 1", b"record 2"), "upgrade gradsan"),
        (lambda whole: b"PK\3\4 a checkpoint", "not a record"),
        (lambda whole: b"", "not a record"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_before_anything_runs(cli, tmp_path, spoil, cause):
    (tmp_path / "old record").write_bytes(spoil((STORED / "tiny.gradsan").read_bytes()))
    result = cli("compare", *UNGUARDED, "touch ran", "old record", cwd=tmp_path)
    assert result.status == 2 and "cannot read old record" in result.stderr
    assert cause in result.stderr and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "gone.gradsan", "true"], "gone.gradsan: No such file"),
        (["compare", "train.py", "true"], "such as 'python train.py'"),
        (["compare", "python", "train.py", "python"], "Put each command in quotes"),
        (["compare", "true", "echo 'open"], "No closing quotation"),
        (["compare", "true", "echo no data; exit 7"], "B exited with status 7:\nno data"),
        (["record", "-o", "train.py", "true"], "will not replace train.py"),
        (["record", "-o", "new.gradsan", "true"], "nothing to record"),
    ],
)
def test_bad_input_gets_its_cause(cli, tmp_path, words, message):
    (tmp_path / "train.py").write_text("print('training')\n")
    before = contents(tmp_path)
    result = cli(*words, cwd=tmp_path)
    assert result.status == 2 and message in result.stderr, result.stderr
    assert contents(tmp_path) == before
