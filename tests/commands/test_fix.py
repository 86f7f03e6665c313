"""`gradsan fix`: the cures that it finds, what it says they cost, and the lines that it prints."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from plain import has_fault

import gradsan
from gradsan.core.experiment import cure_named
from gradsan.pytorch.backend.uncompiled import selector_of
from gradsan.pytorch.export.graph_program import capture, write_case
from gradsan.pytorch.export.origins import Origins
from gradsan.pytorch.graph.sites import noting_constructions
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.runners import cures
from gradsan.pytorch.runners.case import CaseRunner
from gradsan.pytorch.runners.timing import measure_costs
from gradsan.pytorch.session.case_check import CaseChecker
from gradsan.reports.catalogue import FOLDER

pytestmark = pytest.mark.slow

REQUIRED = {"pin", "emulate_precision_casts", "aot_eager"}

# The second argument is the printed code. Nothing of gradsan is imported before it has run.
PASTE = """
import runpy, sys, torch
torch.manual_seed(0)
model, args = runpy.run_path(sys.argv[1])["case"]("cpu")
exec(sys.argv[2])
model(*args).sum().backward()
import gradsan
print(gradsan.check(model, args).verdict)
"""

# Its gradient is wrong whenever it is traced, whatever then becomes of the graph.
INCURABLE = """
import torch

def step(w):
    return (w * (2 if torch.compiler.is_compiling() else 1)).sum()

def case(device):
    return step, (torch.ones(4, requires_grad=True),)
"""


def by_name(report):
    return {cure["name"]: cure for cure in report["workarounds"]}


def verdict_after_pasting(case, code, folder):
    """In a fresh process, which finds the backend as it would that of an installed package."""
    metadata = folder / "gradsan-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: gradsan\nVersion: 0\n")
    entry_point = "[torch_dynamo_backends]\ngradsan = gradsan._backend:backend\n"
    (metadata / "entry_points.txt").write_text(entry_point)
    path = os.pathsep.join(map(str, [folder, Path(gradsan.__file__).parent.parent]))
    command = [sys.executable, "-c", PASTE, case, code]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def required_cures(program):
    with CaseChecker(program, "test") as checker:
        return by_name(CaseRunner(checker.check_variant()).conduct("cures"))


@pytest.mark.real_process
def test_the_printed_lines_cure_split_rounding_in_a_fresh_process(cli, tmp_path):
    case = FOLDER / "conv_log_softmax_by_hand.py"
    result = cli("fix", case, "--device", "cpu")
    assert (result.status, result.report["verdict"]) == (0, "fault"), result.stderr
    assert result.report["findings"][0]["mechanism"] == "split-rounding"
    table = by_name(result.report)
    assert set(table) >= REQUIRED and table["pin"]["cures"] and table["aot_eager"]["cures"]
    for name in REQUIRED:
        low, high = table[name]["interval"]
        assert 0 < low <= table[name]["step_time_ratio"] <= high
        assert table[name]["peak_memory_bytes"] > 0 and table[name]["compile_seconds"] >= 0
    (best,) = (cure for cure in table.values() if cure["recommended"])
    assert best["cures"] and f"\n{best['code']}\n" in result.stdout
    assert verdict_after_pasting(case, table["pin"]["code"], tmp_path) == "pass"


@pytest.mark.long
def test_the_guilty_operator_alone_is_left_uncompiled(tmp_path, monkeypatch):
    case = FOLDER / "recompute_reads_mutated_buffer.py"
    if not has_fault(case):
        pytest.skip("plain PyTorch does not show the fault")
    monkeypatch.setattr(CaseRunner, "time", lambda self, changes: {})
    with CaseChecker(load_case(str(case)).program("cpu", 0), "test") as checker:
        cure = by_name(CaseRunner(checker.check_variant()).conduct("fix"))["uncompiled operators"]
    assert cure["recommended"]
    code = cure["code"]
    assert code.count(f"{case.name}:") == 1
    assert verdict_after_pasting(case, code, tmp_path) == "pass"


POOLING = """
import torch

def case(device):
    pool = torch.nn.AvgPool2d(2)
    return torch.nn.Sequential(torch.nn.Tanh(), pool), (torch.randn(1, 4, 4, requires_grad=True),)
"""


def selectors_in(function, args):
    found = []

    def backend(module, examples):
        found.extend(filter(None, map(selector_of, module.graph.nodes)))
        return module

    torch._dynamo.reset()
    torch.compile(function, backend=backend)(*args)
    return found


def test_a_selector_holds_in_a_process_that_loads_no_case(tmp_path):
    (tmp_path / "case.py").write_text(POOLING)
    program = load_case(str(tmp_path / "case.py")).program("cpu", 0)
    in_fix = selectors_in(program.function, program.arguments()[0])
    with noting_constructions():
        assert len(in_fix) == 2 and in_fix == selectors_in(program.function, program.arguments()[0])


def test_the_selectors_of_a_dump_lead_back_to_the_script(tmp_path):
    def step(x):
        y = x.tanh()
        return torch.nn.functional.avg_pool2d(y, 2)

    def dumping(module, examples):
        write_case(tmp_path, capture(module, examples))
        return module

    args = (torch.randn(1, 4, 4, requires_grad=True),)
    torch.compile(step, backend=dumping)(*args)
    path = str(tmp_path / "case.py")
    program = load_case(path).program("cpu", 0)
    in_dump = selectors_in(program.function, program.arguments()[0])
    assert len(in_dump) == 2 and Origins(path).selectors(in_dump) == selectors_in(step, args)


COMPILES_ITSELF = """
import torch

def wrong(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
        node.target = torch.ops.aten.sin.default

@torch.compile(options={"post_grad_custom_post_pass": wrong}, dynamic=False)
def step(w):
    return w.sin().sum()

def case(device):
    return step, (torch.randn(8, requires_grad=True),)
"""


@pytest.mark.every_torch
def test_losing_a_programs_own_keywords_is_no_cure(tmp_path):
    (tmp_path / "case.py").write_text(COMPILES_ITSELF)
    table = required_cures(load_case(str(tmp_path / "case.py")).program("cpu", 0))
    assert [name for name, cure in table.items() if cure["cures"]] == ["aot_eager"]
    assert "dynamic=False" in table["pin"]["code"]
    compile(table["pin"]["code"], "pasted", "exec")


def test_a_switch_reaches_the_backward_pass_of_a_program_that_compiles_itself():
    seen = []

    def spy(graph):
        seen.append(torch._inductor.config.allow_buffer_reuse)

    step = torch.compile(lambda w: w.sin().sum(), options={"post_grad_custom_post_pass": spy})
    with CaseChecker(Program(step, (torch.ones(4, requires_grad=True),)), "test") as checker:
        checker.check_variant(Variant(options={"allow_buffer_reuse": False}), ["backward"])
    assert seen == [False, False]


@pytest.mark.long
def test_it_says_when_only_eager_will_do(cli, tmp_path):
    (tmp_path / "case.py").write_text(INCURABLE)
    result = cli("fix", tmp_path / "case.py", "--device", "cpu")
    table = by_name(result.report)
    assert (result.status, result.report["verdict"]) == (1, "fault"), result.stderr
    assert set(table) > REQUIRED | {"pattern_matcher=False", "uncompiled operators"}
    assert not any(cure["cures"] or cure["recommended"] for cure in table.values())
    assert all(table[name]["step_time_ratio"] > 0 for name in REQUIRED)
    assert any("No cure works" in note for note in result.report["notes"])


def test_a_healthy_program_gets_the_required_rows_and_no_recommendation():
    program = Program(lambda w: (w * 2).sum(), (torch.ones(4, requires_grad=True),))
    table = required_cures(program).values()
    assert {cure["name"] for cure in table} == REQUIRED
    assert {(c["verdict"], c["cures"], c["recommended"]) for c in table} == {("pass", False, False)}


@pytest.mark.every_torch
def test_the_settings_are_those_that_exist_with_the_programs_values():
    names = ["pattern_matcher=False", "inplace_buffers=False", "backward_pass_autocast=off"]
    program = Program(torch.sin, (), None, {"options": {"pattern_matcher": False}})
    unknown = {"options": {"no_such_setting": True}, "functorch": {}, "dynamo": {}}
    found = cures.settings_of(program, [*map(cure_named, names), unknown])
    assert [found["options"][name] for name in ("pattern_matcher", "inplace_buffers")] == [
        False,
        True,
    ]
    assert found["functorch"]["backward_pass_autocast"] != "off"
    assert "cse" in found["functorch"] and "no_such_setting" not in found["options"]


def test_the_lines_keep_the_cases_keywords():
    def code(keywords, variant, function=torch.sin):
        return cures.code_for(Program(function, (), None, keywords), variant).splitlines()

    assert code({"mode": "reduce-overhead", "dynamic": True}, Variant("gradsan")) == [
        'model = torch.compile(model, mode="reduce-overhead", dynamic=True, backend="gradsan")'
    ]
    assert code({"mode": "reduce-overhead"}, Variant(options={"a": False})) == [
        'model = torch.compile(model, options={"triton.cudagraphs": True, "a": False})'
    ]
    assert code({"fullgraph": True}, Variant(functorch={"cse": False})) == [
        "import torch._functorch.config",
        "torch._functorch.config.cse = False",
        "model = torch.compile(model, fullgraph=True)",
    ]
    assert code({}, Variant(options={"pattern_matcher": False}), torch.compile(torch.sin)) == [
        "import torch._inductor.config",
        "torch._inductor.config.pattern_matcher = False",
    ]
    awkward = ['it\'s "odd"\n\\.py:3']
    (line,) = code({}, Variant("gradsan", {"gradsan.uncompiled": awkward}))
    assert eval(line.partition("options=")[2][:-1]) == {"gradsan.uncompiled": awkward}


@pytest.mark.every_torch
def test_variants_are_timed_on_graphs_of_their_own():
    calls = {}

    def counting(module, examples):
        setting = torch._functorch.config.activation_memory_budget
        if setting == 0:
            raise RuntimeError("no memory at all")
        assert calls.setdefault(setting, []) == []

        def run(*args):
            calls[setting].append(torch._functorch.config.activation_memory_budget)
            return module(*args)

        return run

    # The program compiles itself, and there are more variants than Dynamo's limit of recompiles.
    step = torch.compile(lambda w: w.repeat(1 << 16).sin().sum(), backend=counting)
    program = Program(step, (torch.ones(4, requires_grad=True),))
    variants = {k: Variant(functorch={"activation_memory_budget": k / 10}) for k in range(11)}
    with program.preserved():
        costs = measure_costs(program, variants | {"eager": None}, print, most_rounds=2)
    assert {k: set(seen) for k, seen in calls.items()} == {k / 10: {k / 10} for k in range(1, 11)}
    assert "BackendCompilerFailed" in costs.pop(0).failure
    assert {len(cost.step_seconds) for cost in costs.values()} == {2}
    # The repeated input, and two or three more tensors of its megabyte.
    assert all(2 << 20 <= cost.peak_memory_bytes < 5 << 20 for cost in costs.values())


@pytest.mark.exhaustive
def test_a_drifting_script_leads_through_its_dump_to_a_cure(cli, tmp_path):
    script = ROOT / "tests/scripts" / "drifting_logits.py"
    watched = cli("run", "--every", 10, "--halt", "--dump", "fault", script, cwd=tmp_path)
    assert watched.status == 1, watched.stderr
    result = cli("fix", watched.report["training"]["dump"], "--device", "cpu", cwd=tmp_path)
    assert (result.status, result.report["verdict"]) == (0, "fault"), result.stderr
    assert (by_name(result.report)["pin"]["cures"], by_name(result.report)["pin"]["verdict"]) == (
        True,
        "pass",
    )
