"""Attention in plain operations, for the GPU kernels that have no float64 version."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.graph.tags import is_attention
from gradsan.pytorch.internals.dispatch import with_autograd
from gradsan.pytorch.internals.operators import PLAIN_ATTENTION, argument, result_types
from gradsan.pytorch.replay.draws import OwnDraws

_SCORES_AT_ONCE = 1 << 24


class PlainAttention(OwnDraws):
    """Also aligns dropout inside attention, by running both of its passes in plain operations.

    No fused kernel may get what such a forward pass returns.
    """

    def __init__(self, *, as_on_gpu: bool = False) -> None:
        super().__init__(as_on_gpu=as_on_gpu)
        self._masks: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_attention(func) and argument(func, args, kwargs or {}, "dropout_p"):
            return self.attend(func, args, kwargs or {})
        return super().__torch_dispatch__(func, types, args, kwargs)

    def attend(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The results of a fused operator, or of its backward, that gradients depend on."""

        def get(*names: str) -> Any:
            values = (argument(func, args, kwargs, name) for name in names)
            return next((value for value in values if value is not None), None)

        if "_scaled_dot_product_" not in func.name():
            raise ObstacleError(f"{func.overloadpacket} cannot be repeated in float64")
        given = [get("query"), get("key"), get("value"), get("attn_bias", "attn_mask")]
        given = [item for item in given if item is not None]
        dropout, backward = get("dropout_p"), "backward" in func.name()
        if dropout and not backward:
            self._masks.append(self._kept_scores(get("query"), get("key"), dropout))
        mask = self._masks[int(get("logsumexp")) if backward else -1] if dropout else None
        how = (get("is_causal"), get("scale"), dropout)
        pieces = _pieces([mask, get("grad_out", "grad_out_")], given)
        if not backward:
            # Only the backward pass reads the other results. They tell it which mask is its own.
            number = torch.full((), len(self._masks) - 1.0, device=given[0].device)
            others = (number.clone() if kind == "Tensor" else 0 for kind in result_types(func)[1:])
            return (_joined([_attend(how, kept, *own) for kept, _, *own in pieces]), *others)
        parts = []
        with with_autograd():
            for kept, tangent, *own in pieces:
                leaves = [item.detach().requires_grad_() for item in own]
                parts.append(torch.autograd.grad(_attend(how, kept, *leaves), leaves, tangent))
        gradients = map(_joined, zip(*parts, strict=True))
        return (*gradients, None)[: len(result_types(func))]

    def _kept_scores(self, query: Tensor, key: Tensor, dropout: float) -> Tensor:
        """As the dropout of PyTorch's plain attention draws them."""
        self.used, shape = True, (*query.shape[:-1], key.shape[-2])
        return self.draws.uniform(shape, query.device, self.generator(query.device)) > dropout


def _pieces(optional: Sequence[Tensor | None], given: Sequence[Tensor]) -> list[list[Any]]:
    """All of these for a few samples at a time, unless the samples share one of them."""
    query, key = given[:2]
    samples, scores = len(query), query.shape[1:-1].numel() * key.shape[-2]
    count = max(_SCORES_AT_ONCE // max(scores, 1), 1)
    if samples <= count or any(one.dim() != 4 or len(one) != samples for one in given):
        return [[*optional, *given]]
    return [
        [one if one is None else one[start : start + count] for one in (*optional, *given)]
        for start in range(0, samples, count)
    ]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(parts)) if len(parts) > 1 else parts[0]


def _attend(
    how: Any, kept: Any, query: Tensor, key: Tensor, value: Tensor, bias: Any = None
) -> Tensor:
    is_causal, scale, dropout = how
    if is_causal:
        future = query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu(1)
        bias = future if bias is None else future + bias
    groups = query.shape[-3] // key.shape[-3]
    result, weights = PLAIN_ATTENTION(query, key, value, bias, scale=scale, enable_gqa=groups > 1)
    if not dropout:
        return result
    weights = weights * kept * (1 / (1 - dropout) if dropout < 1 else 0.0)
    return weights @ value.repeat_interleave(groups, -3)
