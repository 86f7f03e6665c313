"""PyTorch's own backward kernels in a compiled graph, where a replay runs them too."""

import pytest
import torch
import torch.nn.functional as F
from eager import assert_all_judged, spoiled, train, watched
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from gradsan.pytorch.operators.libraries import call

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def job(device="cpu"):
    first, second = nn.Conv2d(2, 4, 3, device=device), nn.Conv2d(4, 2, 3, device=device)

    def loss(x, grid):
        hidden = first(x).tanh()
        hidden = F.pad(hidden, (1, 1, 1, 1), mode="replicate")
        hidden = F.interpolate(hidden, (11, 11), mode="bicubic")
        hidden = F.grid_sample(hidden, grid, align_corners=False)
        hidden = F.avg_pool2d(hidden, 2, 1)
        hidden = second(hidden)
        return F.adaptive_avg_pool2d(hidden, (2, 3)).sin().sum()

    compiled = torch.compile(loss, backend="aot_eager")
    given = torch.randn(5, 2, 8, 8, device=device), torch.rand(5, 9, 9, 2, device=device) * 2 - 1
    return train(lambda: compiled(*given), nn.ModuleDict({"first": first, "second": second}), 1)


def in_float32(result, *_):
    return result * 1.25 if result is not None and result.itemsize == 4 else result


def operator_findings(report):
    assert report["verdict"] == "fault"
    return [one for one in report["findings"] if one["check"] == "operator"]


@pytest.fixture(params=["whole", "a few samples"])
def judged_part(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(call, "_ENOUGH", 600)


@pytest.mark.every_torch
@pytest.mark.usefixtures("judged_part")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_right_kernels_pass(device):
    assert_all_judged(watched(job, device, repeats=device == "cpu"), 4)


@pytest.mark.usefixtures("judged_part")
def test_a_convolution_that_is_wrong_only_in_the_jobs_dtype():
    def spoil(results, tangent, *_):
        is_first = tangent.shape[1] == 4
        return results[0], in_float32(results[1]) if is_first else results[1], results[2]

    with spoiled("convolution_backward", spoil):
        (finding,) = operator_findings(watched(job))
    assert finding["source"] == "hidden = first(x).tanh()"
    assert len(finding["tensors"]) == 1 and finding["tensors"][0].endswith("weight")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "spoil", "source"),
    [
        ("grid_sampler_2d", lambda results, *_: (in_float32(results[0]), results[1]), "F.grid"),
        ("avg_pool2d", in_float32, "F.avg_pool2d"),
        ("_adaptive_avg_pool2d", in_float32, "F.adaptive"),
    ],
)
def test_another_kernel_that_is(kernel, spoil, source):
    with spoiled(f"{kernel}_backward", spoil):
        (finding,) = operator_findings(watched(job))
    assert source in finding["source"]


@pytest.mark.parametrize("kernel", ["reflection_pad2d", "avg_pool2d"])
def test_a_later_call_with_a_like_name_is_not_blamed(kernel):
    def two_branches():
        layers = nn.ModuleDict({name: nn.Conv2d(2, 2, 3) for name in "ab"})

        def loss(x):
            first = F.avg_pool2d(F.pad(layers["a"](x), (1, 1, 1, 1), mode="reflect"), 2)
            second = F.adaptive_avg_pool2d(F.pad(layers["b"](x), (1, 1, 1, 1)), 1)
            return first.sin().sum() + second.sin().sum()

        compiled = torch.compile(loss, backend="aot_eager")
        return train(lambda: compiled(torch.randn(3, 2, 8, 8)), layers, 1)

    with spoiled(f"{kernel}_backward", in_float32):
        (finding,) = operator_findings(watched(two_branches))
    assert finding["source"].startswith("first =") and len(finding["tensors"]) == 2


def test_a_kernel_that_a_backend_calls_by_keywords():
    kernel = torch.ops.aten.avg_pool2d_backward.default

    def by_keywords(graph, _):
        for node in graph.graph.find_nodes(op="call_function", target=kernel):
            names = (one.name for one in kernel._schema.arguments)
            node.args, node.kwargs = (), dict(zip(names, node.args, strict=True))
        graph.recompile()
        return make_boxed_func(graph)

    def pooled():
        layer = nn.Conv2d(2, 2, 3)
        backend = aot_autograd(fw_compiler=by_keywords)
        loss = torch.compile(lambda x: F.avg_pool2d(layer(x), 2).sin().sum(), backend=backend)
        return train(lambda: loss(torch.randn(3, 2, 8, 8)), layer, 1)

    assert_all_judged(watched(pooled), 2)
