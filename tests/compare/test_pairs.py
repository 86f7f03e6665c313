"""`gradsan compare` on pairs of ways to train."""

import importlib.util
import shlex
import sys

import pytest
from conftest import ROOT, UNGUARDED, long

spec = importlib.util.spec_from_file_location("pairs", ROOT / "tests/scripts/ways/pairs.py")
spec.loader.exec_module(pairs := importlib.util.module_from_spec(spec))

pytestmark = pytest.mark.slow
# What `make test` tries, by side B. The second set also runs on the oldest PyTorch.
USUAL = {"2: split", "fused transposed wrapped", "autocast", "2: bypass", "lr=0.0028", "seed=1"}
USUAL |= {"accumulate=4 mean-of-means", "stop=3 && resume forgets-state", "frozen"}
USUAL |= {"clips-in-place=0.1"}
ON_EVERY_TORCH = {"2: tied fsdp fused", "encoder dropout=0.1 accumulate=2", "bf16 masters"}
ON_EVERY_TORCH |= {"scaler=20 fused-step"}


def rows(table):
    def marks(b):
        if b in ON_EVERY_TORCH:
            return [pytest.mark.every_torch]
        return [] if b in USUAL else long(b)[0].marks

    return [pytest.param(*row, marks=marks(row[1]), id=" | ".join(row[:2])) for row in table]


@pytest.fixture
def compare(cli, tmp_path):
    def run(a, b):
        commands = map(pairs.command, (a, b))
        return cli("compare", *UNGUARDED, *commands, cwd=tmp_path, env={"GLOO_SOCKET_IFNAME": "lo"})

    return run


def assert_passes(result):
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stdout
    tensors, comparison = result.report["tensors"], result.report["comparison"]
    assert {one["verdict"] for one in tensors} == {"pass"}
    assert tensors and comparison["steps"] == 6
    assert not any(side["unmatched"] for side in comparison["sides"])


def assert_finds(result, mechanism, step, verdict="fault"):
    assert (result.status, result.report["verdict"]) == (int(verdict == "fault"), verdict)
    first, *others = result.report["findings"]
    assert (first["mechanism"], first["step"]) == (mechanism, step)
    assert all(one["step"] > step for one in others)


@pytest.mark.parametrize(("a", "b"), rows(pairs.HEALTHY))
def test_a_healthy_pair_passes(compare, a, b):
    assert_passes(compare(a, b))


@pytest.mark.parametrize(("a", "b", "mechanism", "step"), rows(pairs.FAULTY))
def test_a_fault_is_found_with_its_pattern(compare, a, b, mechanism, step):
    is_warning = any(word in b for word in pairs.WARNINGS)
    assert_finds(compare(a, b), mechanism, step, "warn" if is_warning else "fault")


@pytest.mark.parametrize(("a", "b", "reason"), rows(pairs.INCOMPARABLE))
def test_it_says_why_two_cannot_be_compared(compare, a, b, reason):
    result = compare(a, b)
    assert (result.status, result.report["findings"]) == (3, [])
    assert reason in result.report["reason"]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("0", "0 rounds-up"),
        *(
            pytest.param(f"{k} mixture", f"{k} mixture autocast", marks=pytest.mark.long)
            for k in (1, 2)
        ),
    ],
)
def test_a_value_that_nearly_ties_is_no_fault(cli, a, b):
    script = shlex.join([sys.executable, str(pairs.TRAIN.with_name("ties.py"))])
    result = cli("compare", *UNGUARDED, f"{script} {a}", f"{script} {b}")
    assert result.report["verdict"] == "pass", result.stdout
    assert result.report["comparison"]["sides"][0]["runs"] > 1


@pytest.mark.long
@pytest.mark.parametrize("b", ["lr=0.2", "accumulate=4 mean-of-means", "times=3"])
def test_clipping_inside_an_optimizer_excuses_no_other_difference(compare, b):
    assert compare("sgd clip=0.1", f"clips-in-place=0.1 {b}").report["verdict"] == "fault"


def test_the_parameters_come_in_order_from_the_loss(compare):
    result = compare("", "detach")
    (finding,) = result.report["findings"]
    assert finding["tensors"][0].startswith("blocks.0.down.")
    assert finding["tensors"][-1] == "embed.weight"
    assert not any(name.startswith(("blocks.1", "head")) for name in finding["tensors"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("b", "sentence"),
    [
        ("loss-times=1.026", "All of B's gradients are 1.026 times as large as A's."),
        ("lr=0.0028", "the learning rate is 0.003 in A against 0.0028 in B."),
        ("dropout=0.1", "The rate of dropout is 0 in A against 0.1 in B."),
    ],
)
def test_the_pattern_has_its_figures(compare, b, sentence):
    assert sentence in compare("", b).report["findings"][0]["message"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("", "cuda fused transposed"),
        ("cuda autocast", "cuda scaler=20 fused-step accumulate=2"),
        ("cuda bf16 masters", "cuda autocast"),
        ("cuda lora dropout=0.1 checkpoint", "cuda lora dropout=0.1 accumulate=2"),
    ],
)
def test_a_healthy_pair_passes_on_a_gpu(compare, a, b):
    assert_passes(compare(a, b))


@pytest.mark.gpu
def test_a_fault_is_found_on_a_gpu(compare):
    assert_finds(compare("cuda autocast", "cuda bf16 masters times=1.05"), "scaled-gradients", 0)


CRAMPED = """
import sys, torch
torch.manual_seed(0)
total = torch.cuda.mem_get_info()[1]
torch.cuda.set_per_process_memory_fraction(float(sys.argv[1]) * 2**30 / total)
layers = torch.nn.ModuleList(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(16))
optimizer, x = torch.optim.SGD(layers.parameters(), 0.1, foreach=False), torch.randn(4, 4096).cuda()
for _ in range(6):
    sum(layer(x).tanh().square().mean() for layer in layers).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.gpu
def test_a_job_whose_gpu_has_no_room_for_a_copy_of_its_weights(cli, tmp_path):
    """Its weights and their gradients take 2 GiB."""
    (tmp_path / "train.py").write_text(CRAMPED)
    sides = (f"{sys.executable} train.py {gibibytes}" for gibibytes in (2.6, 20))
    assert_passes(cli("compare", *sides, cwd=tmp_path))
