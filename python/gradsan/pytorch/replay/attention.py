"""Attention in plain operations, for the GPU kernels that have no float64 version."""

from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.internals.operators import PLAIN_ATTENTION, argument
from gradsan.pytorch.replay.operators import Inputs, arguments


def run_attention_wide(node: Node, inputs: Inputs) -> list[Tensor | None]:
    """The results of a fused attention operator, or of its backward, that gradients depend on."""
    args, kwargs = arguments(node, inputs)

    def get(name: str) -> Any:
        return argument(node.target, args, kwargs, name)

    if "_scaled_dot_product_" not in node.op or get("dropout_p"):
        raise NotImplementedError(f"{node.op} cannot be run in float64")
    bias = get("attn_mask") if get("attn_bias") is None else get("attn_bias")

    def attend(query: Tensor, key: Tensor, value: Tensor, *mask: Tensor) -> Tensor:
        return PLAIN_ATTENTION(
            query,
            key,
            value,
            _with_causality(query, key, *mask) if get("is_causal") else next(iter(mask), None),
            scale=get("scale"),
            enable_gqa=query.shape[-3] != key.shape[-3],
        )[0]

    given = [item for item in (get("query"), get("key"), get("value"), bias) if item is not None]
    if not node.op.endswith("backward"):
        # Only the fused backward reads the other results.
        return [attend(*given), *(dtype and given[0].new_zeros(()) for dtype in node.dtypes[1:])]
    with torch.enable_grad():
        leaves = [item.detach().requires_grad_() for item in given]
        tangent = get("grad_out_") if get("grad_out") is None else get("grad_out")
        gradients = torch.autograd.grad(attend(*leaves), leaves, tangent)
    return [*gradients, None][: len(node.dtypes)]


def _with_causality(query: Tensor, key: Tensor, bias: Tensor | float = 0.0) -> Tensor:
    future = query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu(1)
    return future + bias
