"""The backend `gradsan`: its rounding, what it cures, and how it fits into torch.compile."""

import importlib.metadata
import re

import pytest
import torch
from conftest import ROOT
from torch._dynamo.utils import counters
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor.codecache import FxGraphCache
from torch._inductor.utils import run_and_get_code

import gradsan
from gradsan.pytorch.backend.backend import UNCOMPILED, Backend, register
from gradsan.pytorch.backend.pin import PinningPartitioner
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.internals.pin_operator import PIN
from gradsan.pytorch.program.case import load_case

CATALOGUE = ROOT / "python/gradsan/catalogue"
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
FAULTS = [
    (device, name)
    for device in DEVICES
    for name in ("conv_log_softmax_by_hand", "amax_bf16_residual_pool")
]
if "cuda" in DEVICES:
    GPU_ONLY = (
        "conv_log_softmax",
        "conv_log_softmax_detached",
        "conv_layer_norm",
        "amax_pool_fp16",
    )
    FAULTS += [("cuda", name) for name in GPU_ONLY]


@pytest.fixture(autouse=True)
def fresh_dynamo():
    register()
    torch._dynamo.reset()
    yield
    torch._dynamo.reset()


def peak(a, b):
    return (a + b).amax(1).float().sum()


def gradient(function, rows=24):
    """Of `peak`. Each row's sums to 1, unless its maximum and its tie mask round differently."""
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randn(2, rows, 32, generator=generator).bfloat16()
    a, b = a.clone().requires_grad_(), b.clone()
    function(a, b).backward()
    return a.grad


def is_right(function, rows=24):
    return torch.equal(gradient(function, rows), gradient(peak, rows))


def hard_numbers(dtype):
    """Every number of `dtype`, every tie between two, the neighbours of both, and random bits."""
    exact = torch.arange(2**15, dtype=torch.int16).view(dtype).double()
    finite = exact[exact.isfinite()]
    following = torch.cat([finite[1:], 2 * finite[-1:] - finite[-2:-1]])
    points = torch.cat([exact, (finite + following) / 2]).float()
    neighbours = [points.nextafter(torch.tensor(end)) for end in (0.0, torch.inf)]
    bits = torch.randint(2**31 - 1, (2**20,), generator=torch.Generator().manual_seed(0))
    numbers = torch.cat([points, *neighbours, bits.int().view(torch.float32)])
    # An odd count leaves a tail to the code that is not vectorised.
    return torch.cat([numbers, -numbers, points[-3:]])


@pytest.mark.every_torch
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_is_that_of_a_cast(dtype, device):
    numbers = hard_numbers(dtype).to(device)
    with caches_off():
        rounded = torch.compile(lambda x: PIN(x.to(dtype)).float())(numbers)
    expected = numbers.to(dtype).float()
    assert torch.equal(rounded.isnan(), expected.isnan())
    wrong = (rounded.view(torch.int32) != expected.view(torch.int32)) & ~expected.isnan()
    assert numbers[wrong][:5].tolist() == []


@pytest.mark.long
@pytest.mark.every_torch
@pytest.mark.parametrize("options", [{}, {"cpp.simdlen": 0}], ids=["vector", "scalar"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_it_rounds_in_every_kind_of_loop(dtype, options):
    def uses(a, b, pin):
        stored = pin(a + b)
        return (
            stored,
            stored.float(),
            pin(a - b).float().amax(1),
            pin(a + b.t()).float(),
            pin(a[:, :1] * b[:, :1]).float() + b.float(),
            torch.nn.functional.pad(pin(a * b).float(), (1, 2)),
        )

    a, b = torch.randn(2, 67, 67, generator=torch.Generator().manual_seed(0)).to(dtype)
    with caches_off():
        found = torch.compile(uses, options=options)(a, b, PIN)
    torch.testing.assert_close(found, uses(a, b, torch.clone), rtol=0, atol=0)


@pytest.mark.long
@pytest.mark.every_torch
def test_a_convolutions_output_on_a_cpu_is_neither_copied_nor_transposed():
    conv = torch.nn.Conv2d(32, 21, 3).bfloat16()
    x = torch.randn(1, 32, 8, 8).bfloat16()

    def buffers(backend):
        step = torch.compile(lambda: conv(x).float().log_softmax(1)[:, 0].sum(), backend=backend)
        with caches_off():
            _, (forward,) = run_and_get_code(step)
        return re.findall(r"empty_strided_cpu\(.*", forward)

    before = counters["gradsan"]["pinned"]
    assert buffers("gradsan") == buffers("inductor") != []
    assert counters["gradsan"]["pinned"] > before


@pytest.mark.long
@pytest.mark.every_torch
def test_writing_to_a_pinned_value_leaves_its_source_alone():
    def overwrite(a, rows):
        product = a @ a
        return PIN(product).index_put((rows,), a[0]), product

    a, rows = torch.randn(32, 32).bfloat16(), torch.tensor([1, 5])
    with caches_off():
        torch.testing.assert_close(torch.compile(overwrite)(a, rows), overwrite(a, rows))


@pytest.mark.every_torch
@pytest.mark.parametrize(("device", "name"), FAULTS)
def test_it_cures_split_rounding_and_tie_masks(device, name):
    program = load_case(str(CATALOGUE / f"{name}.py")).program(device, seed=0)
    before = counters["gradsan"]["pinned"]
    report = gradsan.check(program.function, program.arguments()[0], compile={"backend": "gradsan"})
    assert report.verdict == "pass", str(report)
    assert counters["gradsan"]["pinned"] > before


@pytest.mark.every_torch
@pytest.mark.parametrize("autograd_cache", [True, False])
def test_caches_hit_and_never_mix_pinned_graphs_with_plain(autograd_cache, tmp_path, monkeypatch):
    for cache in (FxGraphCache, AOTAutogradCache):
        monkeypatch.setattr(
            cache, "_get_tmp_dir", staticmethod(lambda c=cache: str(tmp_path / c.__name__))
        )

    def compile_anew(backend):
        torch._dynamo.reset()
        counters.clear()
        with torch._functorch.config.patch(enable_autograd_cache=autograd_cache):
            result = gradient(torch.compile(peak, backend=backend))
        hits = (
            counters["aot_autograd"]["autograd_cache_hit"],
            counters["inductor"]["fxgraph_cache_hit"],
        )
        return result, hits

    first = {backend: compile_anew(backend) for backend in ("inductor", "gradsan")}
    assert torch.equal(first["gradsan"][0], gradient(peak))
    for backend, (result, hits) in first.items():
        again, later_hits = compile_anew(backend)
        assert (hits, later_hits) == ((0, 0), (int(autograd_cache), 2))
        torch.testing.assert_close(again, result, rtol=0, atol=0, equal_nan=True)


def test_dynamic_shapes_take_one_graph():
    counters.clear()
    with caches_off():
        compiled = torch.compile(peak, backend="gradsan", dynamic=True)
        assert is_right(compiled, 24) and is_right(compiled, 7)
    assert counters["stats"]["unique_graphs"] == 1


def test_each_graph_of_a_broken_function_is_pinned():
    def twice(a, b):
        first = peak(a, b)
        torch._dynamo.graph_break()
        return (first + peak(a, b)) / 2

    with caches_off():
        assert is_right(torch.compile(twice, backend="gradsan"))


def test_inference_needs_no_pins():
    a, before = torch.randn(24, 32).bfloat16(), counters["gradsan"]["pinned"]
    with caches_off():
        torch.testing.assert_close(torch.compile(peak, backend="gradsan")(a, a), peak(a, a))
    assert counters["gradsan"]["pinned"] == before


def test_modes_and_options_reach_inductor():
    seen = []

    def spy(graph):
        seen.append(torch._inductor.config.coordinate_descent_tuning)

    with caches_off():
        options = {"post_grad_custom_post_pass": spy}
        assert is_right(torch.compile(peak, backend="gradsan", options=options))
        with torch._inductor.config.patch(options):
            mode = "max-autotune-no-cudagraphs"
            assert is_right(torch.compile(peak, backend="gradsan", mode=mode))
    assert seen == [False, False, True, True]


def test_the_users_partitioner_still_runs():
    inner = PinningPartitioner()
    before = counters["gradsan"]["pinned"]
    with caches_off():
        options = {"custom_partitioner_fn": inner}
        assert is_right(torch.compile(peak, backend="gradsan", options=options))
    # The inner one pins, and the outer one finds nothing left to pin.
    assert counters["gradsan"]["pinned"] - before == 1
    assert PinningPartitioner(inner).uuid() != inner.uuid() != PinningPartitioner(only=[]).uuid()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"no_such_option": 1}}, "no_such_option"),
        ({"mode": "fastest"}, "fastest"),
        ({"options": {UNCOMPILED: "model.py:3"}}, "takes a list"),
        ({"options": {UNCOMPILED: ["model.py"]}}, "FILE:LINE"),
    ],
)
def test_wrong_keywords_are_named(keywords, message):
    with pytest.raises(Exception, match=message):
        gradient(torch.compile(peak, backend="gradsan", **keywords))


@pytest.mark.every_torch
@pytest.mark.parametrize(("operator", "left"), [(":amax", False), ("", False), (":mean", True)])
def test_only_selected_operators_run_uncompiled(operator, left):
    compiled = set()
    options = {
        UNCOMPILED: [f"{__file__}:{peak.__code__.co_firstlineno + 1}{operator}"],
        "post_grad_custom_pre_pass": lambda graph: compiled.update(
            str(n.target) for n in graph.nodes
        ),
    }
    with caches_off():
        assert is_right(torch.compile(peak, backend="gradsan", options=options))
    assert ("aten.amax.default" in compiled) == left
    assert ("aten.add.Tensor" in compiled) == bool(operator)


def test_the_entry_point_loads_the_backend():
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    value = re.search(r'torch_dynamo_backends\]\ngradsan = "(.+)"', project)[1]
    entry = importlib.metadata.EntryPoint("gradsan", value, "torch_dynamo_backends")
    assert isinstance(entry.load(), Backend)


def test_a_transform_is_never_cut_in_two():
    def slope(x):
        return torch.func.jvp(lambda v: v.sin().exp(), (x,), (x,))[1]

    options = {UNCOMPILED: [f"{__file__}:{slope.__code__.co_firstlineno + 1}:sin"]}
    x = torch.randn(4)
    torch.testing.assert_close(
        torch.compile(slope, backend="gradsan", options=options)(x), slope(x)
    )
