"""`gradsan run` on training scripts that know nothing of it."""

import subprocess
import sys

import pytest
from conftest import ROOT, commands_in, exhaustive, read_report
from processes import torchrun

pytestmark = pytest.mark.slow

SCRIPTS = ROOT / "tests/scripts"
DRIFTING = SCRIPTS / "drifting_logits.py"


def checks_of(report, name):
    return [check for check in report["checks"] if check["name"] == name]


def test_training_is_untouched(cli):
    script = SCRIPTS / "dropout_batchnorm.py"
    plain = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    watched = cli("run", "--every", 7, script)
    assert (watched.status, watched.stdout) == (0, plain.stdout), watched.stderr
    report = watched.report
    assert (report["verdict"], report["complete"], report["script_exit"]) == ("pass", True, 0)
    assert [check["runs"] for check in checks_of(report, "backward")] == [3 + 199 // 7]
    assert [check["runs"] for check in checks_of(report, "forward")] == [3 + 199 // 7, 1]
    assert [check["runs"] for check in checks_of(report, "trace")] == [1, 1]
    assert {"0.weight", "1.bias", "4.weight"} <= {tensor["name"] for tensor in report["tensors"]}


def test_drift_draws_a_warning_then_a_fault_that_the_dump_shows(cli, tmp_path, actions):
    result = cli("run", "--every", 2, "--halt", "--dump", "fault", DRIFTING, cwd=tmp_path)
    assert (result.status, result.stdout) == (1, ""), result.stderr
    fault, warning = result.report["findings"]
    assert (fault["verdict"], warning["verdict"]) == ("fault", "warn")
    assert 2 < result.report["hazards"][0]["growing_since"] <= warning["step"] < fault["step"]
    assert result.report["training"]["calls"] == fault["step"] + 1
    assert result.stderr.count("gradsan: fault at step") == 1
    assert [line.split()[0] for line in commands_in(result.stderr)] == ["::error", "::warning"]
    assert actions.read_text().count("### gradsan: FAULT") == 1
    assert fault["mechanism"] == "split-rounding" and "head.bias" in fault["tensors"]

    case = tmp_path / "fault/case.py"
    assert result.report["training"]["dump"] == str(case)
    again = cli("check", "--device", "cpu", case)
    assert again.status == 1, again.stderr
    assert again.report["findings"][0]["mechanism"] == "split-rounding"
    errors = [
        {t["name"].replace(".", "_"): t["error"] for t in tensors if t["verdict"] == "fault"}
        for tensors in (result.report["tensors"], again.report["tensors"])
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)


@pytest.mark.parametrize("flags", [[], *exhaustive(["--fsdp"])], ids=["ddp", "fsdp2"])
def test_a_fault_on_one_rank_is_reported_with_that_rank(cli, tmp_path, flags):
    command = ["-m", "gradsan", "run", "--json", "run.json", DRIFTING, "--steps=3", *flags]
    done = torchrun(*command, cwd=tmp_path)
    assert done.stdout.replace("\n", "") == "finished" * 2, done.stdout + done.stderr
    paths = [tmp_path / f"run.rank{rank}.json" for rank in range(2)]
    assert [read_report(path)["verdict"] for path in paths] == ["pass", "fault"], done.stderr
    merged = cli("report", *paths)
    assert merged.status == 1
    assert {finding["rank"] for finding in merged.report["findings"]} == {1}
    assert "head.bias" in merged.report["findings"][0]["tensors"]
    assert all(check["ran"] for check in merged.report["checks"])
    own = read_report(paths[0])["coverage"]
    assert own["judged"] == merged.report["coverage"]["judged"] > 0
    assert merged.report["coverage"]["processes_judged"] == 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "words", ["reduce-overhead", "max-autotune", "reduce-overhead large", "default large"]
)
def test_cuda_graphs_and_a_gradient_scaler(cli, words):
    script = SCRIPTS / "scaled_on_gpu.py"
    plain = subprocess.run([sys.executable, script, *words.split()], capture_output=True, text=True)
    watched = cli("run", "--every", 10, script, *words.split())
    assert (watched.status, watched.report["verdict"]) == (0, "pass"), watched.stderr
    assert watched.report["training"]["failed"] == 0
    assert checks_of(watched.report, "backward")[0]["runs"] >= 3
    # Autotuning may choose other kernels in each process.
    assert words == "max-autotune" or watched.stdout == plain.stdout, plain.stderr


def test_a_report_of_the_first_release_opens(cli):
    """Commit d34443c wrote it. Only its paths have been made relative."""
    path = ROOT / "tests/data/first_release.json"
    result = cli("report", path)
    assert (result.status, result.report) == (1, read_report(path))
    assert "Split rounding at examples/mixture.py:8" in result.stdout


def test_a_dump_of_the_first_release_opens(cli):
    """Its fault was a custom pass, which no dump holds."""
    dump = ROOT / "tests/data/dump"
    result = cli("check", dump / "case.py", "--device", "cpu")
    assert (result.status, result.report["tensors"][0]["shape"]) == (0, [6, 3]), result.stderr
    assert cli("diff", *[dump / "case.safetensors"] * 2).status == 0
