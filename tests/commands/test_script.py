"""Commands that take a training script in place of a case."""

import shlex
import subprocess
import sys

import pytest
from conftest import ROOT, UNGUARDED, long
from plain import has_fault

import gradsan

SCRIPTS = ROOT / "tests/scripts/compared"
LOOP, MIXTURE = SCRIPTS / "loop.py", ROOT / "examples/train.py"
GROUPS = SCRIPTS / "groups.py"
CATALOGUE = ROOT / "python/gradsan/catalogue"


def line_of(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def compared_with_eager(report):
    return any(one["name"] == "eager" and one["ran"] for one in report["checks"])


@pytest.mark.parametrize("command", [["check"], ["fix"], ["converge"], ["repro", "-o", "out"]])
def test_a_script_is_not_run_as_a_case(cli, tmp_path, command):
    (tmp_path / "my train.py").write_text("open('checkpoint', 'w').close()\n")
    result = cli(*command, "my train.py", cwd=tmp_path)
    assert result.status == 2 and not (tmp_path / "checkpoint").exists()
    assert shlex.split(result.stderr.splitlines()[-1])[-2:] == ["--script", "my train.py"]


@pytest.mark.slow
@pytest.mark.parametrize("twist", ["dropout", "no-optimizer", *long("inductor", "cond")])
def test_a_healthy_script_passes_and_is_stopped(cli, tmp_path, actions, twist):
    result = cli("check", *UNGUARDED, "--steps", 3, "--script", LOOP, twist, cwd=tmp_path)
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stdout + result.stderr
    assert compared_with_eager(result.report) and not (tmp_path / "finished").exists()
    assert result.stderr.count("several times") == 1
    assert result.stderr.count(" more to finish the check: ") >= 3
    assert actions.read_text().count("### gradsan") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("twist", "why"),
    [
        ("eager-crashes", "running without compiling, the script"),
        pytest.param("eager-hangs", "showed no training step", marks=pytest.mark.exhaustive),
        ("fresh-data", "the program does not repeat"),
    ],
)
def test_a_script_that_cannot_be_compared_is_inconclusive(cli, tmp_path, twist, why):
    limit = {"GRADSAN_STEP_TIMEOUT": 40 if twist == "eager-hangs" else None}
    result = cli(
        "check", *UNGUARDED, "--steps", 1, "--script", LOOP, twist, cwd=tmp_path, env=limit
    )
    report = result.report
    assert (result.status, report["verdict"], report["findings"]) == (3, "inconclusive", [])
    assert "compared with eager mode" in report["reason"] and why in report["reason"]
    assert not compared_with_eager(report)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fix", "repro", "versions"])
@pytest.mark.long
def test_no_command_passes_without_the_comparison(cli, tmp_path, command):
    options = {"repro": ["-o", "out"], "versions": ["--python", sys.executable]}.get(command, [])
    result = cli(
        command, *options, *UNGUARDED, "--steps", 1, "--script", LOOP, "eager-crashes", cwd=tmp_path
    )
    assert (result.status, result.report["verdict"]) == (3, "inconclusive"), result.stdout
    assert all(one["verdict"] != "pass" for one in result.report.get("workarounds", ()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("twist", "verdict"),
    [("healthy", "pass"), ("hook", "fault")],
)
@pytest.mark.long
def test_a_script_with_generators_of_its_own_is_compared(cli, tmp_path, twist, verdict):
    report = cli("check", *UNGUARDED, "--steps", 2, "--script", GROUPS, twist, cwd=tmp_path).report
    assert report["verdict"] == verdict and compared_with_eager(report)
    # The hook is there from the second step on, which begins with the optimizer's third call.
    wrong = [one for one in report["findings"] + report["tensors"] if one["verdict"] == "fault"]
    assert {(one["step"], one["optimizer_step"]) for one in wrong} <= {(2, 1), (3, 1)}


@pytest.mark.slow
@pytest.mark.parametrize(("twist", "verdict"), [("bypass", "fault"), ("healthy", "pass")])
@pytest.mark.long
def test_spawned_ranks_draw_batches_of_their_own(cli, tmp_path, twist, verdict):
    words, variables = ["--script", SCRIPTS / "spawned.py", twist], {"GLOO_SOCKET_IFNAME": "lo"}
    result = cli("check", *UNGUARDED, "--steps", 3, *words, cwd=tmp_path, env=variables)
    assert result.report["verdict"] == verdict, result.stdout + result.stderr


@pytest.mark.slow
def test_a_step_may_call_its_optimizer_for_each_group(cli, tmp_path):
    (tmp_path / "kept").mkdir()
    cli("check", *UNGUARDED, "--steps", 3, "--script", GROUPS, "uncompiled", cwd=tmp_path)
    assert (tmp_path / "kept/calls").read_text().split() == ["0", "0", "1", "1", "2", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "verdict"),
    [(["run"], "warn"), (["check", *UNGUARDED, "--script"], "fault")],
)
@pytest.mark.long
def test_a_late_hook_is_named(cli, tmp_path, words, verdict):
    finding = cli(*words, LOOP, "late-hook", cwd=tmp_path).report["findings"][0]
    assert (finding["verdict"], finding["mechanism"]) == (verdict, "ignored-hook")
    assert finding["line"] == line_of(LOOP, "register_forward_hook")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "detached_output_kills_sibling_grads",
        *long(
            "cast_round_trip_elided",
            "hook_after_graph_break",
            "resized_view_changes_base",
            "stale_float_huber_delta",
        ),
    ],
)
def test_faults_outside_the_graphs(cli, tmp_path, name, fresh_compiler):
    case = CATALOGUE / f"{name}.py"
    result = cli("check", *UNGUARDED, "--script", SCRIPTS / "of_case.py", case, cwd=tmp_path)
    assert bool(result.report["findings"]) == has_fault(case), result.stdout


@pytest.mark.slow
@pytest.mark.long
def test_a_dropped_hook_is_confirmed_at_its_line(cli, tmp_path, fresh_compiler):
    case = CATALOGUE / "hook_after_graph_break.py"
    words = ["--explain", *UNGUARDED, "--script", SCRIPTS / "of_case.py", case]
    found = cli("check", *words, cwd=tmp_path).report["findings"]
    expected = [("dropped-hook", True, line_of(case, "register_hook"))] * has_fault(case)
    assert [(one["mechanism"], one["confirmed"], one["line"]) for one in found] == expected


@pytest.mark.slow
@pytest.mark.long
def test_a_script_that_starts_its_own_ranks(cli, tmp_path):
    script, variables = ROOT / "tests/scripts/launched/ddp.py", {"GLOO_SOCKET_IFNAME": "lo"}
    result = cli("check", *UNGUARDED, "--script", script, "--spawn", cwd=tmp_path, env=variables)
    assert result.status == 0, result.stdout + result.stderr
    assert compared_with_eager(result.report) and result.report["coverage"]["processes"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("way", ["option", *long("call")])
def test_a_cure_reaches_every_compile(cli, tmp_path, way):
    cured = tmp_path / "cured.py"
    cured.write_text('import gradsan\ngradsan.cure("pin")\n' + MIXTURE.read_text())
    result = cli("run", *(["--cure", "pin", MIXTURE] if way == "option" else [cured]))
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stderr


def test_an_unknown_cure_lists_the_known(cli):
    with pytest.raises(ValueError, match=r"'pim' is not a cure.*pin"):
        gradsan.cure("pim")
    result = cli("run", "--cure", "pim", MIXTURE)
    assert result.status == 2 and "emulate_precision_casts" in result.stderr


@pytest.mark.slow
class TestFromAScriptAlone:
    @pytest.mark.long
    def test_explain_confirms_the_line(self, cli):
        (finding,) = cli(
            "check", *UNGUARDED, "--explain", "--steps", 2, "--script", MIXTURE
        ).report["findings"]
        assert finding["confirmed"] and finding["file"] == str(MIXTURE)
        assert (finding["line"], finding["tensor"]) == (line_of(MIXTURE, "logits ="), "weight")

    def test_fix_prices_a_cure(self, cli):
        result = cli("fix", *UNGUARDED, "--steps", 6, "--script", MIXTURE)
        (best,) = (one for one in result.report["workarounds"] if one["recommended"])
        assert result.status == 0 and best["step_time_ratio"] > 0
        assert f'gradsan.cure("{best["cure"][0]}")' in result.stdout

    def test_converge_compares_real_losses(self, cli):
        report = cli(
            "converge", *UNGUARDED, "--steps", 20, "--seeds", 2, "--script", MIXTURE
        ).report
        arms = {arm["name"]: arm for arm in report["convergence"]["arms"]}
        assert report["convergence"]["loss"] == "training"
        # The batches move this loss more than 20 steps do, and every arm gets the same ones.
        for eager, twin in zip(arms["eager"]["losses"], arms["perturbed"]["losses"], strict=True):
            assert max(eager) > 1.03 * min(eager) and twin == pytest.approx(eager, rel=0.02)
        assert arms["cured"]["verdict"] in ("same", "undecided")

    def test_repro_needs_only_pytorch(self, cli, tmp_path):
        result = cli(
            "repro", *UNGUARDED, "-o", tmp_path, "--budget", 5, "--steps", 2, "--script", MIXTURE
        )
        assert result.status == 0 and result.report["findings"][0]["file"] == str(MIXTURE)
        assert subprocess.run([sys.executable, tmp_path / "repro.py"]).returncode == 1
