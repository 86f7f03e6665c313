"""What an operator computes, where calling it in float64 would fail or mean something else.

A formula gets the call's arguments by their names in the schema. Among them is `kept`, the real
result that KEPT_RESULTS names.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gradsan.pytorch.internals.operators import CTC_LOSS

aten = torch.ops.aten
Named = dict[str, Any]
_NO_REDUCTION, _MEAN, _SUM = range(3)

# By its place among the results, or by the name of an argument that the call writes to.
KEPT_RESULTS: dict[str, int | str] = {
    "native_dropout": 1,
    "_fused_dropout": 1,
    "rrelu_with_noise": "noise",
    "rrelu_with_noise_": "noise",
    "nll_loss_forward": 1,
    "nll_loss2d_forward": 1,
}
# Their gradients are not meant to be their slopes. The first ones pass a gradient through a
# staircase. The loss bounds its own, and asserts on a GPU if an input leaves its range. The last
# ones differentiate through the results of forward that they are given.
_WITHOUT_SLOPES = (
    *("fake_quant", "_fq_helper", "nextafter", "binary_cross_entropy"),
    *("norm_backward", "log_sigmoid_backward"),
)


def has_slopes(name: str, named: Named) -> bool:
    """An embedding may leave a row out, or scale the rows by their frequency."""
    if "embedding" in name and (named.get("padding_idx", -1) >= 0 or "renorm" in name):
        return False
    is_exempt = any(word in name for word in _WITHOUT_SLOPES) and "logits" not in name
    return not is_exempt and not named.get("scale_grad_by_freq")


def _dropout(op: Any, named: Named) -> Sequence[Any]:
    if named.get("train") is False:
        return [named["input"].clone()]
    share = named["p"] if "self" in named else 1 - named["p"]
    return [named.get("input", named.get("self")) * named["kept"] * (1 / share if share else 0.0)]


def _rrelu(op: Any, named: Named) -> Sequence[Any]:
    values, middle = named["self"], (named["lower"] + named["upper"]) / 2
    return [values * named["kept"] if named["training"] else aten.leaky_relu(values, middle)]


def _nll_loss(op: Any, named: Named) -> Sequence[Any]:
    """As a sum, so that it can be taken in pieces."""
    kept = named.pop("kept")
    if named["reduction"] != _MEAN or not kept:
        return [op(**named)[0]]
    return [op(**named | {"reduction": _SUM})[0] / kept]


def _by_frequency(op: Any, named: Named) -> Any:
    if named["scale_grad_by_freq"]:
        table, rows = named["weight"], named["indices"].flatten().long()
        counts = torch.bincount(rows, minlength=len(table)).clamp(min=1)
        scaled = table.detach() + (table - table.detach()) / counts[:, None]
        named |= {"weight": scaled, "scale_grad_by_freq": False}
    return op(**named | {"sparse": False})


def _softmax(op: Any, named: Named) -> Any:
    return op(**named | {"half_to_float": False})


def _rms_norm(op: Any, named: Named) -> Sequence[Any]:
    values, weight = named["input"], named["weight"]
    axes = list(range(-len(named["normalized_shape"]), 0))
    epsilon = torch.finfo(torch.float32).eps if named["eps"] is None else named["eps"]
    normed = values * (values.square().mean(axes, keepdim=True) + epsilon).rsqrt()
    return [normed if weight is None else normed * weight]


def _library_batch_norm(op: Any, named: Named) -> Any:
    return aten.native_batch_norm(*named.values())


def _cudnn_ctc_loss(op: Any, named: Named) -> Any:
    """cuDNN normalizes the scores itself."""
    scores = named["log_probs"].log_softmax(-1)
    lengths = (torch.as_tensor(named[key]).tolist() for key in ("input_lengths", "target_lengths"))
    labels = named["targets"].to(scores.device, torch.int64)
    return CTC_LOSS(scores, labels, *lengths, named["blank"], named["zero_infinity"])


def _cudnn_rnn(op: Any, named: Named) -> Any:
    """Without the buffer that the weights are views of."""
    return op(**named | {"weight_buf": None, "dropout": 0.0, "dropout_state": None})


def _onednn_lstm(op: Any, named: Named) -> Sequence[Any]:
    weights = [named[f"weight{k}"] for k in range(4 if named["has_biases"] else 2)]
    hidden, cell = (named[key] for key in ("hx_", "cx_"))
    steps, outputs = named["input"].unbind(), []
    state = hidden.reshape(hidden.shape[-2:]), cell.reshape(cell.shape[-2:])
    for step in reversed(steps) if named["reverse"] else steps:
        state = aten.lstm_cell(step, state, *weights)
        outputs.append(state[0])
    ordered = outputs[::-1] if named["reverse"] else outputs
    return torch.stack(ordered), state[0].view(hidden.shape), state[1].view(cell.shape)


def _grouped_product(op: Any, named: Named) -> Sequence[Any]:
    """Rows past the last offset are left unwritten, and get no gradient."""
    left, right = named["self"], named["mat2"]
    if named["offs"] is None:
        return [left @ right]
    ends = named["offs"].tolist()
    parts = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if left.dim() == right.dim():
        return [torch.stack([left[:, part] @ right[part] for part in parts])]
    if left.dim() == 2:
        rows = [left[part] @ one for part, one in zip(parts, right, strict=True)]
        return [torch.cat([*rows, left.new_zeros(len(left) - ends[-1], right.shape[-1])])]
    columns = [one @ right[:, part] for part, one in zip(parts, left, strict=True)]
    return [torch.cat([*columns, left.new_zeros(left.shape[1], right.shape[1] - ends[-1])], 1)]


FORMULAS: dict[str, Callable[[Any, Named], Any]] = {
    "native_dropout": _dropout,
    "_fused_dropout": _dropout,
    "rrelu_with_noise": _rrelu,
    "rrelu_with_noise_": _rrelu,
    "nll_loss_forward": _nll_loss,
    "nll_loss2d_forward": _nll_loss,
    "embedding": _by_frequency,
    "_embedding_bag": _by_frequency,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "_fused_rms_norm": _rms_norm,
    "cudnn_batch_norm": _library_batch_norm,
    "miopen_batch_norm": _library_batch_norm,
    "_cudnn_ctc_loss": _cudnn_ctc_loss,
    "_cudnn_rnn": _cudnn_rnn,
    "mkldnn_rnn_layer": _onednn_lstm,
    "_grouped_mm": _grouped_product,
}
