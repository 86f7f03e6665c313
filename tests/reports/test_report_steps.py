"""How a report speaks of steps, of the `step` check's rules and of what those declare."""

import pytest
from sample_reports import sample

from gradsan.core.judge import Comparison, Label, Ledger, Verdict
from gradsan.core.stats import dtype_code
from gradsan.reports.report import Report


def words(data):
    return " ".join(str(Report._from_dict(data)).split())


def declare(ledger, kind, mechanism, verdict=Verdict.FAULT):
    comparison = Comparison(dtype_code("float32"))
    for name in ("0.weight", "0.bias"):
        comparison.declare(
            comparison.add(Label(name, kind, True), "float32", (2,)), "it is NaN", verdict
        )
    ledger.enter(
        comparison, "step", "what the optimizer should get", step=1, cause={"mechanism": mechanism}
    )


@pytest.mark.parametrize(
    ("mechanism", "title"),
    [
        ("non-finite-weights", "Non-finite weights"),
        ("uncleared-gradients", "Gradients never cleared"),
    ],
)
def test_a_declared_fault_has_no_figures_and_calls_a_weight_a_weight(mechanism, title):
    ledger = Ledger("run", "train.py")
    declare(ledger, "gradient", "no-gradient", Verdict.WARN)
    declare(ledger, "state", mechanism)
    report = ledger.report()
    assert [one["kind"] for one in report["tensors"]] == ["gradient"] * 2 + ["state"] * 2
    text = words(report)
    assert text.startswith("FAULT 2 weights are wrong") and title in text
    assert "%" not in text and "measured against" not in text


def test_the_rules_that_ran_are_named():
    ledger = Ledger("run", "train.py")
    ledger.enter_fact({"fact": "StepSeen"}, check="step")
    assert "gave nothing to look at" in ledger.report()["reason"]
    for rules in (["no-gradient"], ["no-gradient", "cleared-gradients"]):
        ledger.enter_fact({"fact": "StepSeen", "rules": rules}, check="step")
    report = ledger.report()
    assert report["coverage"]["rules"] == ["no-gradient", "cleared-gradients"]
    assert "none of these mistakes: no-gradient, cleared-gradients." in report["reason"]
    assert "2 common mistakes in 3 steps of the training loop." in words(report)


@pytest.mark.parametrize(("error", "is_drawn"), [(3e-8, True), (1.36, False), (None, False)])
def test_no_chart_contradicts_a_fault(error, is_drawn):
    history = [{"step": step, "error": 3e-8, "floor": 1e-9} for step in range(3)]
    tensors = [{"name": "w", "verdict": "fault", "check": "trace", "error": error}]
    text = words(sample("run", history=history, tensors=tensors))
    assert ("error over the steps" in text) == is_drawn


def test_a_report_without_optimizer_steps_shows_the_steps_that_it_has():
    finding = {"verdict": "fault", "check": "backward", "step": 12}
    hazard = {"mechanism": "split-rounding", "notable": True, "growing_since": 8}
    text = words(sample("run", findings=[finding], hazards=[hazard]))
    assert "first at step 12" in text and "since step 8" in text
    finding["optimizer_step"], hazard["growing_since_optimizer_step"] = 3, 2
    text = words(sample("run", findings=[finding], hazards=[hazard]))
    assert "first at step 3" in text and "since step 2" in text
