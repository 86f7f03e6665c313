"""The catalogue's faults and the healthy cases, with and without --explain."""

import pytest
import torch
from conftest import ROOT, exhaustive, long
from plain import has_fault, has_wrong_slopes, splits_a_softmax
from torch.torch_version import TorchVersion

import gradsan
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.runners.case import CaseRunner
from gradsan.pytorch.session.case_check import CaseChecker
from gradsan.reports import catalogue

pytestmark = pytest.mark.slow

HEALTHY = sorted(ROOT.glob("tests/cases/healthy/*.py"))
IS_OLDEST = torch.__version__ < "2.11"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# For each fault: the stage, the mechanism, and a part of the line that must be named.
CAUSES = {
    "amax_bf16_residual_pool": ("inductor-codegen", "tie-mask", "h.amax("),
    "as_strided_channels_last": ("aot-autograd", None, ".as_strided("),
    "avgpool_ceil_backward_divisor": ("inductor-codegen", None, "AvgPool2d("),
    "backward_inherits_autocast_overflow": ("aot-autograd", "backward-autocast", "h.float() @ w"),
    "cast_round_trip_elided": ("inductor-codegen", "skipped-cast", ".half().float()"),
    "chained_scan_donated_buffer": ("inductor-codegen", None, "scan(step"),
    "complex_pinv_conj_gradient": ("aot-autograd", None, "linalg.pinv("),
    "conv_log_softmax_by_hand": ("inductor-codegen", "split-rounding", "logits = "),
    "custom_jvp_dropped": ("dynamo", None, "torch.func.jvp("),
    "detached_output_kills_sibling_grads": ("aot-autograd", None, "stats.detach()"),
    "hook_after_graph_break": ("aot-autograd", "dropped-hook", "register_hook("),
    "index_reduce_amax_nan": ("inductor-codegen", None, ".index_reduce("),
    "maxpool_transposed_indices": ("inductor-codegen", None, "adaptive_max_pool2d("),
    "memory_budget_dropout_redrawn": ("partitioner", "repeated-random-draw", "dropout("),
    "queue_shift_overlapping_copy": ("inductor-pass", None, "self.bank[1:] ="),
    "recompute_reads_mutated_buffer": ("partitioner", "mutated-recompute", "self.level + 1.0"),
    "sdpa_rewrite_ignores_scale": ("inductor-pass", None, "torch.softmax("),
    "sdpa_rewrite_ignores_softmax_dim": ("inductor-pass", None, ".softmax("),
    "slice_scatter_sum_zero_grad": ("inductor-codegen", None, ".slice_scatter("),
    "snapshot_copy_after_mutation": ("inductor-pass", None, "prev[0:, :] ="),
    "stale_float_huber_delta": ("aot-autograd", "stale-cache", "huber_loss("),
    "unused_output_zero_times_inf": ("aot-autograd", None, ".sqrt()"),
    "amax_pool_fp16": ("inductor-codegen", "tie-mask", "h.amax("),
    "conv_layer_norm": ("inductor-codegen", "split-rounding", "logits = "),
    "conv_log_softmax": ("inductor-codegen", "split-rounding", "logits = "),
    "conv_log_softmax_detached": ("inductor-codegen", "split-rounding", "logits = "),
    "flex_mask_negative_division": ("inductor-codegen", None, "flex_attention("),
    "fp32_island_backward": ("aot-autograd", "backward-autocast", "self.head("),
    "function_same_tensor_twice": ("dynamo", None, "Pairwise.apply("),
    "index_backward_bf16_atomics": (
        "inductor-codegen",
        "low-precision-scatter",
        "per_source[source]",
    ),
    "mix_order_shared_table": ("inductor-codegen", None, "F.layer_norm("),
    "absent_grad_materialized": ("dynamo", None, "Pair.apply("),
    "escaping_generator_runs_early": ("dynamo", None, "yield "),
    "later_call_overlaps": ("aot-autograd", "missing-guard", "old.mul_("),
    "local_class_drops_aux_loss": ("dynamo", None, "h.tanh()"),
    "python_sample_frozen": ("dynamo", None, "self.layers[i]("),
    "resized_view_changes_base": ("inductor-codegen", None, "row = "),
    "scatter_result_is_the_cache": ("inductor-pass", None, ".slice_scatter("),
    "split_inside_nested_region": ("inductor-codegen", "split-rounding", "logits = "),
    "symbolic_round_ignored": ("dynamo", None, "round("),
}
# Those of PyTorch's operators, which eager mode has too.
OPERATORS = {
    "as_strided_scatter_base": ("aten::as_strided_scatter", "canvas"),
    "eigh_reads_one_triangle": ("aten::_linalg_eigh", "matrix"),
    "grid_sample_bf16": ("aten::grid_sampler_2d", "image"),
    "index_sums_in_bf16": ("aten::index", "table"),
    "log_softmax_bf16_sum": ("aten::_log_softmax", "logits"),
    "matrix_exp_bf16": ("aten::linalg_matrix_exp", "rates"),
    "max_unpool_overlap": ("aten::max_unpool2d", "code"),
}
# What `make test` tries, on the newest PyTorch and on the oldest: a fault of each stage.
USUAL = {
    "amax_bf16_residual_pool",
    "backward_inherits_autocast_overflow",
    "cast_round_trip_elided",
    "conv_log_softmax_by_hand",
    "hook_after_graph_break",
    "local_class_drops_aux_loss",
    "recompute_reads_mutated_buffer",
    "scatter_result_is_the_cache",
}
USUAL_ON_THE_OLDEST = {"conv_log_softmax_by_hand", "sdpa_rewrite_ignores_scale"}
USUAL_HEALTHY = {"graph_break", "moe_topk_router"}
# Other answers that are right. AOTAutograd marks the detached output as having no gradient, which
# does harm only once Inductor returns one tensor for both `stats` and its detached alias.
OTHER_CAUSES = {
    "detached_output_kills_sibling_grads": [("inductor-codegen", None, "stats = ")],
    # In 2.10 and 2.11, scan's own derivative is wrong before Inductor gets it.
    "chained_scan_donated_buffer": [("aot-autograd", None, "scan(step")],
}


def is_worth_explaining(entry):
    """Explaining is slow. The oldest PyTorch does it only for the faults that the newest lacks."""
    rows = [row for row in entry["measured"] if row["device"] == DEVICE]
    newest = max(rows, key=lambda row: TorchVersion(row["torch"]), default=None)
    return not IS_OLDEST or newest is None or not newest["present"]


def with_its_marker(entry):
    if entry["id"] in (USUAL_ON_THE_OLDEST if IS_OLDEST else USUAL):
        return entry
    is_exhaustive = entry["id"] == "resized_view_changes_base" and not IS_OLDEST
    return (exhaustive if is_exhaustive else long)(entry)[0]


def examined(path, *, explaining=False):
    with CaseChecker(load_case(str(path)).program(DEVICE, 0), path.name) as checker:
        checked = checker.check_variant()
        report = checked.report()
        return report, CaseRunner(checked).conduct("check", explain=explaining)["findings"]


def test_every_fault_has_an_expected_cause():
    assert sorted(CAUSES | OPERATORS) == sorted(entry["id"] for entry in catalogue.entries())


@pytest.mark.every_torch
@pytest.mark.parametrize(
    "entry",
    [
        with_its_marker(entry)
        for entry in catalogue.entries()
        if DEVICE in entry["devices"] and entry["id"] in CAUSES
    ],
    ids=lambda entry: entry["id"],
)
def test_a_known_fault_is_found_and_explained(entry):
    present = has_fault(catalogue.case_of(entry), DEVICE)
    explaining = present and is_worth_explaining(entry)
    report, findings = examined(catalogue.case_of(entry), explaining=explaining)
    causes = [CAUSES[entry["id"]], *OTHER_CAUSES.get(entry["id"], ())]
    verdict = "warn" if causes[0][1] == "skipped-cast" else "fault"
    assert report["verdict"] == (verdict if present else "pass"), report.get("reason")
    # A wrong kernel of the case's own would keep the entry present in every version.
    assert "kernel" not in {finding["check"] for finding in report["findings"]}
    if explaining:
        first = findings[0]
        sources = {(stage, mechanism): source for stage, mechanism, source in causes}
        assert (first["stage"], first["mechanism"]) in sources
        assert sources[first["stage"], first["mechanism"]] in first["source"]
        # What Dynamo captured wrongly, no change to the graphs can mend.
        assert first["confirmed"] or first["stage"] == "dynamo"
        assert not first["confirmed"] or first["error_after"] < 0.02


@pytest.mark.long
@pytest.mark.parametrize("name", OPERATORS)
def test_a_known_fault_of_an_operator_is_found(name):
    path = catalogue.case_of(catalogue.entry(name))
    with CaseChecker(load_case(str(path)).program("cpu", 0), path.name) as checker:
        report = checker.check_variant().report()
    found = [(one["operator"], *one["tensors"]) for one in report["findings"]]
    assert found == [OPERATORS[name]] * has_wrong_slopes(path)
    assert all(one["cosine"] is None for one in report["tensors"] if one["verdict"] == "fault")


@pytest.mark.long
def test_a_stale_entry_is_found_in_a_random_program():
    entry = catalogue.entry("stale_float_huber_delta")
    if not has_fault(catalogue.case_of(entry), DEVICE):
        pytest.skip("plain PyTorch does not show the fault")
    program = load_case(str(catalogue.case_of(entry))).program(DEVICE, 0)

    @torch.compiler.disable(recursive=False)
    def noisy(pred, goal):
        return program.function(pred, goal + torch.rand_like(goal))

    report = gradsan.check(lambda *args: noisy(*args), program.arguments()[0])
    assert [finding.mechanism for finding in report.findings] == ["stale-cache"]
    assert "fallback_random" in report.notes[0]


@pytest.mark.parametrize(
    "path",
    [path if path.stem in USUAL_HEALTHY else long(path)[0] for path in HEALTHY],
    ids=lambda path: path.stem,
)
def test_a_healthy_program_passes(path):
    is_split = path.stem.startswith("conv_logits") and splits_a_softmax(path, DEVICE)
    report, _ = examined(path)
    if is_split:  # As on a GPU.
        assert report["verdict"] == "fault"
        assert report["findings"][0]["mechanism"] == "split-rounding"
        return
    assert report["verdict"] == "pass"
    assert all(check["ran"] for check in report["checks"])
    assert sum(hazard["notable"] for hazard in report["hazards"]) <= 3
