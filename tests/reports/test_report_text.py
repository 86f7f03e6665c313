"""What the terminal text tells."""

import re
import shutil
import subprocess

import pytest
from sample_reports import COMMANDS, sample, with_many_tensors

from gradsan.core.render import Format, render_report


def text_of(data, width=100, colour=False):
    return render_report(data, Format.TEXT, width, colour)


def words_of(data, width=100):
    return " ".join(text_of(data, width).split())


TOLD = {
    "check": [
        "FAULT 2 of 5 gradients are wrong",
        "head.conv.weight 37 % 0.04 % 0.916 1.340",
        "Split rounding at model.py:41 logits = self.conv(x)",
        "Confirmed: rounding this one value brings the error from 37 % to 0.2 %.",
        "triton_per_fused_log_softmax_0",
        "https://github.com/pytorch/pytorch/issues/151352",
        "3 backward aten.sub.Tensor float32 model.py:42",
        "0.2 % now, with values near 8.1. It will be 5 % when they reach 300",
        "trace check did not run on graph 0: the graph holds a custom kernel",
        "aligned with fallback_random",
        "Next: gradsan fix case.py",
    ],
    "run": [
        "likeliest cause",
        "step 300, rank 1",
        "Skipped 1 check",
        "check dump/case.py --explain",
    ],
    "fix": [
        "cured by pin",
        "pin yes no measurable difference",
        "emulate_precision_casts no +3 % (+2 % to +5 %)",
        "unfused_operator untried",
    ],
    "converge": ["trains worse", "+81 % (+62 % to +100 %)", "no evidence", "compiled ▇"],
    "repro": ["from 412 to 9 nodes", "hold your weights", "python 'my repro/repro.py'"],
    "versions": [
        "absent in 2.9.1; present in 2.10.0; gone in 2.14.1",
        "2.10.0 fault yes no yes",
        "No module named 'torch'",
    ],
    "audit": ["2 of 3 known faults are present, 1 new", "conv softmax 0.2 % fault 64 %"],
    "compare": [
        "3 of 3 gradients differ",
        "B python accumulate.py 4",
        "gradient, last layer first",
    ],
    "diff": ["head.bias fault missing from B", "3 NaN"],
    "demo": ["The symptom Two functions", "1000 compiled 0.790"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_tells_its_result(command):
    words = words_of(sample(command))
    assert words.startswith("FAULT ")
    assert [phrase for phrase in TOLD[command] if phrase not in words] == []


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("width", [30, 50, 80])
def test_a_narrow_terminal_loses_no_figure(command, width):
    data = sample(command)
    figures = r"[\d.]+ %"
    assert set(re.findall(figures, text_of(data, width))) == set(re.findall(figures, text_of(data)))
    for line in text_of(data, width).splitlines():
        is_to_paste = re.match(r"(Next:| {5}) (gradsan|python) |model = ", line)
        is_one_word = " " not in re.sub(r"^[A-Z]+ +", "", line).strip()
        assert len(line) <= width or is_to_paste or is_one_word
        assert line == line.rstrip()


@pytest.mark.parametrize("command", COMMANDS)
def test_colour_changes_nothing_else(command):
    coloured = text_of(sample(command), colour=True)
    assert coloured.startswith("\x1b[1;31mFAULT")
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == text_of(sample(command))


def test_an_interval_that_tells_nothing_has_no_figures():
    data = sample("converge")
    data["convergence"]["interval"] = [-89761.1, 1.8e5]
    assert "+81 % (over 100 % either way)" in words_of(data)


def test_only_the_worst_tensors_are_shown():
    text = text_of(with_many_tensors(5000))
    assert re.findall(r"layer(\d+)", text) == [str(5000 - 100 * i) for i in range(8)]
    assert "50 of 5000 gradients" in text and "And 42 more" in text


def test_at_most_three_notable_hazards_are_shown_and_none_twice():
    hazard = sample("check")["hazards"][0]
    lines = {41: True, 1: False, 2: True, 3: True, 4: True, 5: True}  # 41 is a finding's.
    hazards = [{**hazard, "line": line, "notable": notable} for line, notable in lines.items()]
    text = text_of(sample("check", hazards=[each for each in hazards for _ in range(2)]))
    assert re.findall(r"Hazard: .* at model.py:(\d+)", text) == ["2", "3", "4"]


def test_a_pass_is_short_and_shows_its_evidence():
    data = sample("check", verdict="pass", findings=[], hazards=[], notes=[])
    data["tensors"] = data["tensors"][:3]
    words = words_of(data)
    assert words.startswith("PASS rounding explains every difference in 3 gradients")
    assert "norm.weight: error 0.31 %" in words and "Checks that ran" in words
    assert "Next" not in words


def test_an_unfinished_report_says_so():
    words = words_of(sample("run", verdict="inconclusive", reason="it crashed", complete=False))
    assert words.startswith("INCONCLUSIVE") and "it crashed" in words and "partial" in words


@pytest.mark.parametrize(
    ("kept", "headline"), [(slice(1, 2), "no cure works"), (slice(1, 3), "keeps Inductor on")]
)
def test_fix_says_when_inductor_must_go(kept, headline):
    data = sample("fix", workarounds=sample("fix")["workarounds"][kept])
    assert headline in text_of(data).splitlines()[0]
    assert headline not in text_of({**data, "complete": False})


def test_lines_to_paste_are_kept_exactly():
    data = sample("fix")
    code = data["workarounds"][0]["code"] = "with patch(a_rather_long_option=True):\n\n    step()"
    assert f"\n{code}\n" in text_of(data, width=30)


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@pytest.mark.parametrize("name", ["é b.py", "it's.py", "$(echo x);`y`*.py", "a\n\x1b\u202eb.py"])
def test_a_shell_reads_the_next_command_back(name):
    command = text_of(sample("check", subject=name)).split("Next: ")[1]
    script = f'gradsan() {{ printf "%s|" "$@"; }}; {command}'
    printed = subprocess.run(["bash", "-c", script.encode()], capture_output=True, check=True)
    assert printed.stdout.decode() == f"fix|{name}|"


def test_the_next_command_keeps_the_device_and_seed():
    environment = {"torch": "2.11.0", "device": "cpu", "cuda": "12.8", "seed": 7}
    data = sample("check", subject="-a.py", environment=environment)
    assert "gradsan fix ./-a.py --device cpu --seed 7" in text_of(data)


def test_a_training_that_was_cut_short_says_why_it_shows_nothing_and_is_run_again():
    data = sample("converge", complete=False)
    for entry in (data["convergence"], *data["convergence"]["arms"][1:]):
        entry |= {"verdict": "undecided", "effect": -0.082, "interval": [None, None]}
    words = words_of(data, 120)
    assert "-8.2 % too few seeds finished" in words and "gradsan fix" not in words
    assert "Next: gradsan converge case.py" in words
    assert "--seeds 6" in words_of(data | {"complete": True})
