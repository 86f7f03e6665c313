"""Programs that only a GPU can run."""

import pytest
import torch
import torch.nn.functional as F
from planting import aten, decomposed_as
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.pytorch.tensors.room import borrowing

if not torch.cuda.is_available():  # Triton may be missing too.
    pytest.skip("no GPU", allow_module_level=True)

import triton
import triton.language as tl

pytestmark = pytest.mark.gpu


def leaf(*shape):
    return torch.randn(shape, device="cuda", requires_grad=True)


def passes(report, *checks):
    assert report.verdict == "pass", str(report)
    assert set(checks) <= {check.name for check in report.checks if check.ran}, str(report)
    assert all(check.reason for check in report.checks if not check.ran)


@triton.jit
def triple_kernel(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 3 * tl.load(source + at, mask=at < count), mask=at < count)


def triple(x):
    x = x.contiguous()
    result = torch.empty_like(x)
    triple_kernel[(triton.cdiv(x.numel(), 64),)](x, result, x.numel(), BLOCK=64)
    return result


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return triple(x)

    @staticmethod
    def backward(ctx, gradient):
        return triple(gradient)


def test_a_users_triton_kernel():
    def loss(x, w):
        with torch.autocast("cuda", torch.bfloat16):
            return Triple.apply(x @ w).float().tanh().sum()

    passes(gradsan.check(loss, (leaf(16, 8), leaf(8, 8))), "backward", "forward", "eager")


def test_checkpointed_attention():
    def block(x, w):
        with torch.autocast("cuda", torch.bfloat16):
            return F.scaled_dot_product_attention(x @ w / 8, x, x, is_causal=True).float().tanh()

    report = gradsan.check(
        lambda x, w: checkpoint(block, x, w, use_reentrant=False),
        (leaf(2, 2, 32, 64), leaf(64, 64)),
    )
    passes(report, "backward", "eager")
    assert {tensor.check for tensor in report.tensors if tensor.kind == "gradient"} == {"backward"}


def attention_with_dropout(x, w):
    with torch.autocast("cuda", torch.bfloat16):
        y = F.scaled_dot_product_attention(x @ w / 8, x, x, dropout_p=0.2, is_causal=True)
        y = F.scaled_dot_product_attention(F.dropout(y, 0.1), x, x, dropout_p=0.3)
    return F.softplus(y.float()).sum()


def test_dropout_inside_attention():
    report = gradsan.check(attention_with_dropout, (leaf(2, 2, 32, 64), leaf(64, 64)))
    passes(report, "backward", "forward", "trace", "eager")


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_a_program_that_insists_on_an_attention_kernel(kernel):
    backend = getattr(SDPBackend, kernel)

    def insisting(x, w):
        with sdpa_kernel(backend):
            return attention_with_dropout(x, w)

    report = gradsan.check(insisting, (leaf(2, 2, 32, 64), leaf(64, 64)))
    passes(report, "backward", "forward", "trace")
    assert torch.backends.cuda.math_sdp_enabled()


def test_a_wrong_decomposition_beside_dropout_inside_attention():
    def wrong_derivative(gradient, x, beta, threshold):
        return gradient * torch.sigmoid(-x)

    with decomposed_as(aten.softplus_backward.default, wrong_derivative):
        report = gradsan.check(attention_with_dropout, (leaf(2, 2, 32, 64), leaf(64, 64)))
    assert report.verdict == "fault" and "trace" in {one.check for one in report.findings}


def test_a_mask_that_the_loss_hardly_depends_on():
    def loss(x, w):
        kept = torch.empty(len(x), 1, device="cuda").bernoulli_(0.7)
        return 1 + 1e-6 * (kept * (x @ w).tanh()).mean()

    passes(gradsan.check(loss, (leaf(16, 8), leaf(8, 8))), "backward", "trace", "eager")


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_cuda_graphs(dropout):
    def loss(x, w):
        with torch.autocast("cuda", torch.bfloat16):
            return F.dropout(x @ w, dropout).float().tanh().sum()

    report = gradsan.check(loss, (leaf(16, 8), leaf(8, 8)), compile={"mode": "reduce-overhead"})
    passes(report, "backward", "trace", "eager")


def test_a_check_leaves_the_allocator_s_segments_as_they_were():
    def segments():
        listed = torch.cuda.memory_snapshot()
        return sorted(one["total_size"] for one in listed if one["segment_type"] == "large")

    def take(*mebibytes):
        return [torch.empty(size << 20, dtype=torch.uint8, device="cuda") for size in mebibytes]

    torch.cuda.empty_cache()
    take(600)
    live = take(12)  # It leaves a gap in its segment, which the smaller ones would fit into.
    take(580, 5, 64, 64, 200)
    before = segments()
    with borrowing(live[0].device):
        take(int(torch.cuda.mem_get_info()[0] / 10) >> 20)
    assert segments() == before
