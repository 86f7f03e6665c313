"""The `operator` check finds what is wrong with PyTorch's operators, and nothing else."""

import pytest
import torch
import torch.nn.functional as F
from eager import assert_all_judged, only_finding, spoiled, train, watched
from torch import nn
from torch.utils.checkpoint import checkpoint

from gradsan.core.memory import Room
from gradsan.pytorch.operators import judging

pytestmark = pytest.mark.every_torch


class Image(nn.Module):
    def __init__(self, dtype=torch.float32, layout=torch.contiguous_format, device="cpu"):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1)
        self.how = {"dtype": dtype, "memory_format": layout, "device": device}
        self.to(**self.how)

    def forward(self):
        hidden = self.first(torch.randn(8, 3, 10, 10).to(**self.how))
        pooled = F.avg_pool2d(hidden, 2)
        return self.last(pooled).float().square().mean()


def fit(make, *args):
    model = make(*args)
    return train(model, model, make=lambda weights: torch.optim.SGD(weights, 1.0))


WAYS = {
    "operator-derivative": (lambda tangent, values: True, ()),
    "operator-precision": (lambda tangent, _: tangent.itemsize == 2, (torch.bfloat16,)),
    "operator-kernel": (lambda tangent, _: tangent.itemsize == 4, ()),
    "operator-layout": (
        lambda _, values: not values.is_contiguous(),
        (torch.float32, torch.channels_last),
    ),
}


@pytest.mark.parametrize("mechanism", WAYS)
def test_a_planted_fault_gets_its_mechanism_line_and_parameters(mechanism):
    is_wrong, settings = WAYS[mechanism]

    def spoil(result, tangent, values, *_):
        return result * 1.25 if is_wrong(tangent, values) else result

    with spoiled("avg_pool2d_backward", spoil):
        report = watched(fit, Image, *settings)
    (finding,) = (one for one in report["findings"] if one["check"] == "operator")
    assert (finding["verdict"], finding["mechanism"]) == ("fault", mechanism)
    assert finding["operator"] == "aten::avg_pool2d"
    assert finding["source"] == "pooled = F.avg_pool2d(hidden, 2)"
    assert (sorted(finding["tensors"]), finding["step"]) == (["first.bias", "first.weight"], 0)
    errors = [one["error"] for one in report["tensors"] if one["name"] == "first.weight"]
    assert errors[0] == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_call_is_judged_in_pieces_where_memory_is_short(monkeypatch, is_wrong):
    monkeypatch.setattr(judging, "within_room", lambda _, work: work(Room(1 << 15, 1 << 30)))

    def spoil(result, tangent, *_):
        if is_wrong and tangent.itemsize == 4:
            result[-1] *= 2
        return result

    with spoiled("avg_pool2d_backward", spoil):
        report = watched(fit, Image)
    assert report["verdict"] == ("fault" if is_wrong else "pass")


@pytest.mark.parametrize(("kept", "verdict"), [(0.0, "pass"), (1.0, "fault")])
def test_an_error_counts_only_if_it_reaches_a_parameter(kept, verdict):
    def job():
        layer, mask = nn.Linear(4, 4), torch.tensor([kept, 1, 1, 1])
        return train(lambda: F.softplus(layer(torch.randn(8, 4)) * mask).sum(), layer)

    def spoil(result, tangent, *_):
        result[:, 0] += 3 * (tangent.itemsize == 4)
        return result

    with spoiled("softplus_backward", spoil):
        assert watched(job)["verdict"] == verdict


def test_a_call_inside_a_backward_pass_that_is_differentiated():
    def job():
        critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))

        def penalty():
            points = torch.randn(16, 3, requires_grad=True)
            (slope,) = torch.autograd.grad(critic(points).sum(), points, create_graph=True)
            return (slope.norm(dim=1) - 1).square().mean()

        return train(penalty, critic)

    assert_all_judged(watched(job), 3)

    # The last weight gets its gradient only from a product that the first backward pass makes.
    def spoil(result, left, right):
        return result * 1.5 if (result.shape, left.itemsize) == ((1, 8), 4) else result

    with spoiled("mm", spoil):
        assert only_finding(watched(job))["tensors"] == ["2.weight"]


def speech(shift):
    layer, labels = nn.Linear(4, 6), torch.randint(1, 6, (3, 4))

    def loss():
        scores = layer(torch.randn(10, 3, 4)).log_softmax(-1) + shift * torch.arange(6.0)
        return F.ctc_loss(scores, labels, [10, 9, 8], [4, 3, 2])

    return train(loss, layer)


def test_ctc_is_right_for_log_probabilities_alone():
    assert_all_judged(watched(speech, 0.0), 2)
    finding = only_finding(watched(speech, 0.2))
    assert (finding["operator"], finding["verdict"]) == ("aten::_ctc_loss", "fault")


def singular():
    frame = nn.Parameter(torch.tensor([[2.0, 1, 0], [0, 3, 0], [1, 1, 0]]))
    return frame, lambda: (torch.linalg.det(frame) - 1).square()


def test_a_gradient_of_0_where_there_is_a_slope():
    frame, loss = singular()
    is_wrong = not torch.autograd.grad(loss(), frame)[0].any()

    def job():
        frame, loss = singular()
        return train(loss, [frame])

    assert watched(job)["verdict"] == ("fault" if is_wrong else "pass")


def attend(masks_rows, compiles, device="cpu", dtype=torch.float32, dropout=0.0):
    layer = nn.Linear(16, 128, device=device)
    bias = torch.randn(12, 12, device=device, dtype=dtype)
    bias[:2] = torch.finfo(dtype).min if masks_rows else 0

    def loss(x):
        query, key, value = (
            layer(x).to(dtype).view(2, 12, 8, 16).transpose(1, 2).split([4, 2, 2], 1)
        )
        output = F.scaled_dot_product_attention(query, key, value, bias, dropout, enable_gqa=True)
        return output.float().sin().sum()

    loss = torch.compile(loss, backend="aot_eager") if compiles else loss
    return train(lambda: loss(torch.randn(2, 12, 16, device=device)), layer)


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fused_attention_is_judged_by_its_formula(fresh_compiler, compiles):
    assert_all_judged(watched(attend, False, compiles), 2)
    value = torch.ones(1, 1, 4, 8, requires_grad=True)
    bias = torch.full((4, 4), torch.finfo(torch.float32).min)
    F.scaled_dot_product_attention(value.detach(), value.detach(), value, bias).sum().backward()
    report = watched(attend, True, compiles)
    assert report["verdict"] == ("fault" if value.grad.max() > 2 else "pass")
    assert all("scaled_dot_product_attention(" in one["source"] for one in report["findings"])


@pytest.mark.gpu
@pytest.mark.parametrize("dropout", [0.0, 0.2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_healthy_attention_on_a_gpu(dtype, dropout):
    assert_all_judged(watched(attend, False, False, "cuda", dtype, dropout, repeats=False), 2)


@pytest.mark.gpu
def test_a_planted_fault_on_a_gpu():
    with spoiled("avg_pool2d_backward", lambda result, *_: result * 1.1, "CUDA"):
        report = watched(fit, Image, torch.float32, torch.contiguous_format, "cuda", repeats=False)
    assert only_finding(report)["operator"] == "aten::avg_pool2d"


def writes_to_views(x):
    y = x * 1
    y[:, :2] *= x[:, 2:4]
    y[1] = x[0].exp()
    return y.relu_()


def signless(x):
    left, values, _ = torch.linalg.svd(x, full_matrices=False)
    return left.square() * values + torch.linalg.eigh(x.T @ x).eigenvectors.square().sum(0)


HEALTHY = {
    "writes to views": writes_to_views,
    "decompositions": signless,
    "a Cholesky factor": lambda x: torch.linalg.cholesky(x.T @ x + torch.eye(8)),
    "complex numbers": lambda x: (torch.fft.rfft(x) * torch.fft.rfft(x.flip(0)).conj()).abs(),
    "ties": lambda x: torch.cat([x.bfloat16().round().topk(3)[0], F.max_pool1d(x.relu(), 2)], 1),
    "a threshold in half": lambda x: x.bfloat16().clamp(max=0.1).clamp(max=0.1),
    "an underflow": lambda x: x + 1e-7 * x.half().float(),
    "a huge mask": lambda x: (x + torch.full((12, 8), -3e38).triu(-2)).softmax(-1),
    "a masked infinity": lambda x: torch.where(x > 0, x, 0).sqrt(),
    "dropout": lambda x: F.dropout(F.rrelu(x, training=True)) + torch.normal(x.detach(), 1),
    "a saturated loss": lambda x: F.binary_cross_entropy((40 * x).sigmoid(), (x > 0.2).float()),
    "rows by frequency": lambda x: F.embedding(torch.tensor([0, 1, 1, 2]), x, 2, None, 2, True),
    "quantization": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -8, 7),
    "a true zero": lambda x: F.batch_norm(x + x[0], None, None, training=True),
    "an LSTM": lambda x: nn.LSTM(8, 4, 2, bidirectional=True).requires_grad_(False)(x[:, None])[0],
    "vmap": lambda x: torch.vmap(lambda row: row.outer(row.sin()))(x),
    "a checkpoint": lambda x: checkpoint(lambda y: F.dropout(y.sin()), x, use_reentrant=False),
    "a reentrant one": lambda x: checkpoint(lambda y: F.dropout(y.sin()), x, use_reentrant=True),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", HEALTHY)
def test_what_is_right_or_deliberate_passes(name, device):
    def job():
        with torch.device(device):
            layer = nn.Linear(8, 8)
            return train(
                lambda: HEALTHY[name](layer(torch.randn(12, 8))).float().sin().sum(), layer
            )

    assert_all_judged(watched(job, repeats=device == "cpu"), 2)


def stretch(scale):
    layer = nn.Conv2d(1, 1, 1)

    def loss(x, target):
        return F.mse_loss(F.interpolate(layer(x), scale_factor=scale), target)

    compiled = torch.compile(loss, backend="aot_eager_decomp_partition")
    return train(lambda: compiled(torch.randn(1, 1, 30, 30), torch.randn(1, 1, 60, 60)), layer)


@pytest.mark.slow
def test_a_compiled_graph_is_not_blamed_for_a_fault_of_eager_mode(fresh_compiler):
    with spoiled("upsample_nearest2d_backward", lambda result, *_: result.roll(1, -1)):
        report = watched(stretch, 2.0)
    assert_all_judged(report, 2)
    assert any("Eager mode would be wrong" in note for note in report["notes"])


@pytest.mark.slow
def test_a_fault_that_a_compiled_graph_shares_with_eager_mode(fresh_compiler):
    def job():
        model = Image()
        return train(torch.compile(model, backend="aot_eager"), model)

    with spoiled("avg_pool2d_backward", lambda result, *_: result * 1.25):
        finding = only_finding(watched(job))
    assert (finding["check"], finding["source"]) == ("operator", "pooled = F.avg_pool2d(hidden, 2)")
    assert sorted(finding["tensors"]) == ["first.bias", "first.weight"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("stray", [0.0, 0.1])
def test_what_rounding_leaves_of_terms_that_cancel_is_no_fault(dtype, stray):
    """The normalized value of a lone element is 0, and so is the gradient of its weight."""

    def job():
        norm = nn.LayerNorm(1, bias=False, dtype=dtype)
        return train(lambda: norm(8 * torch.randn(3, 1, dtype=dtype)).sum(), norm, 3)

    def spoil(results, tangent, *_):
        return results[0], results[1] + stray * (tangent.dtype == dtype), results[2]

    with spoiled("native_layer_norm_backward", spoil):
        assert watched(job)["verdict"] == ("fault" if stray else "pass")


def ctc(scores, labels):
    frames = scores.view(8, 4, -1).log_softmax(2)
    return F.ctc_loss(frames, labels[:8].view(4, 2).clamp(min=1), [8] * 4, [2] * 4)


def contrast(scores, labels):
    distances, same = torch.cdist(scores, scores), labels[:, None] == labels
    return (distances * same + F.relu(2 - distances) * ~same).mean()


FITTED = {
    "cross entropy": F.cross_entropy,
    "softmax": lambda scores, labels: (
        scores.softmax(1) * (labels[:, None] + 1).sin() * F.one_hot(labels)
    ).sum(),
    "binary": lambda scores, labels: F.binary_cross_entropy_with_logits(
        scores - scores.detach().max() / 2, F.one_hot(labels).float()
    ),
    "dead units": lambda scores, labels: F.gelu(scores - 1.5 * scores.detach().max()).sum(),
    "ctc": ctc,
    "distances": contrast,
}


def fitted(name, lead):
    """As a job whose scores have come to fit its labels."""
    labels, layer = torch.arange(32) % 4, nn.Linear(4, 4)
    best = labels
    if name == "ctc":
        best = labels[:8].view(4, 2).clamp(min=1).T.repeat_interleave(4, 0)
        best[3:5] = 0
    nn.init.eye_(layer.weight)
    nn.init.zeros_(layer.bias)
    scores = lead * F.one_hot(best.flatten(), 4) + torch.randn(32, 4) * (
        1e-3 if name == "distances" else 1
    )
    return train(lambda: FITTED[name](layer(scores), labels), layer, 1)


@pytest.mark.parametrize("name", FITTED)
def test_a_job_that_has_fitted_its_data_is_not_accused(name):
    for lead in (12.0, 15.0, 17.0, 19.0, 25.0, 38.0, 45.0, 70.0):
        assert watched(fitted, name, lead)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("name", "kernel"), [("cross entropy", "_log_softmax"), ("softmax", "_softmax")]
)
def test_a_fault_is_found_in_a_job_that_has_nearly_fitted_its_data(name, kernel):
    with spoiled(
        f"{kernel}_backward_data", lambda result, *_: result * (1 + (result.itemsize == 4) / 4)
    ):
        assert watched(fitted, name, 10.0)["verdict"] == "fault"


class NegatedGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        shares = x.sigmoid()
        kept = shares >= shares.topk(2).values[..., -1:]
        ctx.save_for_backward(shares, kept)
        return shares * kept

    @staticmethod
    def backward(ctx, tangent):
        shares, kept = ctx.saved_tensors
        return -tangent * kept * shares * (1 - shares)


def test_noise_inside_a_call_breaks_no_tie_with_a_selected_value():
    def job():
        layer = nn.Linear(6, 5)
        return train(lambda: NegatedGate.apply(layer(torch.randn(8, 6))).sum(), layer)

    assert only_finding(watched(job))["mechanism"] == "wrong-derivative"


def test_a_coordinate_between_two_pixels_may_round_either_way():
    def job():
        layer = nn.Conv2d(1, 2, 1)
        grid = F.affine_grid(torch.eye(2, 3)[None], (1, 2, 14, 14), align_corners=False)

        def loss():
            image = layer(torch.randn(1, 1, 28, 28))
            return F.grid_sample(image, grid, "nearest", align_corners=False).sin().sum()

        return train(loss, layer)

    assert_all_judged(watched(job), 2)
