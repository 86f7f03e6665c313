"""`gradsan check` and `gradsan demo` from the command line."""

import textwrap

import pytest
import torch

from gradsan.reports import catalogue

pytestmark = pytest.mark.slow

SPLIT = catalogue.FOLDER / "conv_log_softmax_by_hand.py"


@pytest.fixture
def case_file(tmp_path):
    def write(body, name="case.py", preamble=""):
        path = tmp_path / name
        path.write_text(
            "import os, time, torch\n"
            + textwrap.dedent(preamble)
            + "\ndef loss(x, w):\n"
            + textwrap.indent(textwrap.dedent(body), "    ")
            + "\ndef case(device):\n"
            "    w = torch.randn(8, 8, device=device, requires_grad=True)\n"
            "    return loss, (torch.randn(6, 8, device=device, requires_grad=True), w)\n"
        )
        return path

    return write


HEALTHY = "return (x @ w).tanh().sum()"


@pytest.mark.real_process
def test_a_case_as_windows_saves_it_imports_its_neighbour(cli, tmp_path, case_file):
    (tmp_path / "neighbour.py").write_text("def activate(x):\n    return x.tanh()\n")
    path = case_file(
        "return activate(x @ w).sum()",
        "mon cas é.py",
        "from neighbour import activate\nprint('hello')",
    )
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    result = cli("check", path, "--device", "cpu", "--seed", 4)
    assert (result.status, result.report["verdict"]) == (0, "pass")
    assert result.report["environment"]["seed"] == 4
    assert result.stdout.startswith("PASS")
    assert "hello" in result.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "defines no function `case`"),
        ("def case(device:", "SyntaxError"),
        ("def case(device): return abs", "must return (function or module, tuple of arguments)"),
        ("import torch\ndef case(device): return abs, torch.ones(1)", "(x,)"),
        ("def case(device): return (lambda: 1 / 0), ()", "ZeroDivisionError"),
        ("COMPILE = {'moed': 1}\ndef case(device): return abs, (1,)", "moed"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(cli, tmp_path, source, message):
    (tmp_path / "case.py").write_text(source)
    result = cli("check", tmp_path / "case.py", "--device", "cpu")
    assert result.status == 2
    assert message in result.stderr
    assert "gradsan/pytorch" not in result.stderr
    assert result.stdout == ""


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu(cli, case_file):
    result = cli("check", case_file(HEALTHY), "--device", "cuda")
    assert result.status == 2
    assert "--device cpu" in result.stderr


@pytest.mark.long
def test_no_compiler_for_inductor(cli, case_file, tmp_path):
    env = {"CXX": "/no/such/compiler", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"}
    result = cli("check", case_file(HEALTHY), "--device", "cpu", env=env)
    assert result.status == 2
    assert "C++ compiler" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_crash_in_the_compiler_is_inconclusive(cli, case_file):
    preamble = "COMPILE = {'options': {'post_grad_custom_post_pass': lambda graph: os.abort()}}"
    result = cli("check", case_file(HEALTHY, preamble=preamble), "--device", "cpu")
    assert (result.status, result.report["verdict"]) == (3, "inconclusive")
    assert "crashed" in result.report["reason"]


@pytest.mark.exhaustive
def test_programs_that_must_agree(cli, case_file):
    plain = case_file(HEALTHY)
    logged = case_file(f"{HEALTHY} + x.square().mean().detach()", "logged.py")
    result = cli("check", plain, "--same-as", logged, "--device", "cpu")
    assert (result.status, result.report["verdict"]) == (0, "pass")
    compared = [
        tensor["name"] for tensor in result.report["tensors"] if tensor["check"] == "same-as"
    ]
    assert compared == [
        "x (both eager)",
        "w (both eager)",
        "x (both compiled)",
        "w (both compiled)",
    ]

    result = cli(
        "check", plain, "--same-as", case_file(f"{HEALTHY} * 2", "twice.py"), "--device", "cpu"
    )
    assert result.status == 1
    assert "even in eager mode" in result.report["findings"][0]["message"]


def test_a_split_that_is_still_small_is_a_hazard_with_its_headroom(cli):
    result = cli("check", SPLIT, "--device", "cpu", env={"OFFSET": 0})
    assert result.status == 0
    hazard = result.report["hazards"][0]
    assert hazard["mechanism"] == "split-rounding"
    assert hazard["source"].startswith("logits = ")
    # The error passes 5% at an offset of 128: python -m bench headroom.
    assert 64 <= hazard["magnitude_at_5_percent"] <= 256
    assert "logits = " in result.stdout


@pytest.mark.exhaustive
def test_independent_causes_are_all_reported(cli, tmp_path):
    (tmp_path / "both.py").write_text(
        textwrap.dedent(f"""\
        import runpy
        split = runpy.run_path({str(SPLIT)!r})
        stale = runpy.run_path({str(catalogue.FOLDER / "recompute_reads_mutated_buffer.py")!r})
        def case(device):
            (first, ours), (second, theirs) = split["case"](device), stale["case"](device)
            return (lambda ours, theirs: (first(*ours), second(*theirs))), (ours, theirs)
        """)
    )
    findings = cli("check", tmp_path / "both.py", "--device", "cpu", "--explain").report["findings"]
    assert {finding["mechanism"] for finding in findings} == {"split-rounding", "mutated-recompute"}
    assert all(finding["confirmed"] and finding["error_after"] < 0.01 for finding in findings)


@pytest.mark.real_process
def test_the_demo_goes_from_symptom_to_cure(cli):
    result = cli("demo", "--device", "cpu")
    assert result.status == 0
    sections = {section["title"]: section for section in result.report["story"]}
    symptom = sections["Two functions that should have one gradient"]["rows"]
    assert [row[0] for row in symptom] == ["0", "10", "100", "1000"]
    assert symptom[0][3].startswith("pass")
    assert symptom[-1][3].startswith("fault")
    assert sections["The cures"]["rows"][0][2].startswith("pass")
    assert result.report["findings"][0]["confirmed"]
