"""FlexAttention in plain operations, a block of queries at a time.

PyTorch's own reference holds all scores at once, and maps the score function over them one element
at a time if it holds one of Inductor's primitives.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.base.errors import ObstacleError
from gradsan.base.shield import tick
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.replay.operators import Inputs, arguments, widened

OPS = ("higher_order.flex_attention", "higher_order.flex_attention_backward")

# About so many tensors of a block's size are alive at once.
_LIVE_BLOCKS = 16
_SCATTER = "flex_lib.zeros_and_scatter"


class _Broadcasting(fx.Interpreter):
    """Runs a function of scalars on tensors, which broadcast against each other."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        for node in module.graph.nodes:
            value = node.meta.get("val")
            computed = node.op == "call_function" and not str(node.target).startswith(_SCATTER)
            if computed and isinstance(value, Tensor) and value.dim():
                raise ObstacleError("a FlexAttention function that works on more than scalars")

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not str(target).startswith(_SCATTER):
            return target(*args, **kwargs)
        shape, indices, values = args
        values, *indices = torch.broadcast_tensors(values, *indices)
        if not indices:
            return values.sum().reshape(shape)
        return values.new_zeros(shape).index_put_(indices, values, accumulate=True)


class _Attention:
    """What both passes share. If `rounding` is a dtype, weights round to it as in the kernel."""

    def __init__(
        self, tensors: Sequence[Tensor], rest: Sequence[Any], rounding: torch.dtype | None
    ) -> None:
        self.query, self.key, self.value = tensors
        score, block_mask, self.scale, _, self.score_inputs, self.mask_inputs = rest
        self.score, self.mask = _Broadcasting(score), _Broadcasting(block_mask[-1])
        self._rounding = rounding
        self.group = self.query.shape[1] // self.key.shape[1]

    def rounded(self, weights: Tensor) -> Tensor:
        return weights.to(self._rounding).to(weights.dtype) if self._rounding else weights

    def blocks(self, budget: int) -> Iterator[tuple[Any, Any, list[Tensor]]]:
        """Where each block's queries and keys are, and its batch, head, query and key numbers."""
        samples, heads, length, _ = self.query.shape
        width, device = self.key.shape[2], self.query.device
        most = max(budget // (_LIVE_BLOCKS * self.query.element_size() * width), 1)
        # Heads that share their keys stay together.
        rows = min(max(most // self.group, 1), length)
        wide = max(most // (self.group * rows), 1) * self.group
        numbers = torch.arange(max(samples, heads, length, width), device=device).int()
        starts = (range(samples), range(0, heads, wide), range(0, length, rows))
        for sample, head, row in itertools.product(*starts):
            tick()
            own = (slice(head, min(head + wide, heads)), slice(row, min(row + rows, length)))
            shared = slice(own[0].start // self.group, own[0].stop // self.group)
            places = [numbers[own[0], None, None], numbers[own[1], None], numbers[:width]]
            yield (sample, *own), (sample % len(self.key), shared), [numbers[sample], *places]

    def for_each_head(self, tensor: Tensor) -> Tensor:
        return tensor.repeat_interleave(self.group, 0) if self.group > 1 else tensor

    def scores(self, own: Any, shared: Any, places: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The products, the mask, and what the score function and the mask make of the products."""
        products = self.query[own] @ self.for_each_head(self.key[shared]).mT * self.scale
        visible = self.mask.run(*places, *self.mask_inputs)
        scores = self.score.run(products, *places, *self.score_inputs)
        return products, visible, torch.where(visible, scores, -math.inf).expand_as(products)


def _weights(scores: Tensor, log_sum: Tensor) -> Tensor:
    """A query that sees no key has weights of 0."""
    return (scores - log_sum.masked_fill(log_sum == -math.inf, 0)[..., None]).exp()


def _forward(args: Sequence[Any], rounding: torch.dtype | None, budget: int) -> list[Any]:
    call = _Attention(args[:3], args[3:9], rounding)
    output = call.query.new_empty((*call.query.shape[:3], call.value.shape[3]))
    log_sum, largest = (call.query.new_empty(call.query.shape[:3]) for _ in range(2))
    for own, shared, places in call.blocks(budget):
        scores = call.scores(own, shared, places)[2].to(output.dtype)
        log_sum[own], largest[own] = scores.logsumexp(-1), scores.amax(-1)
        weights = call.rounded(_weights(scores, log_sum[own]))
        output[own] = weights @ call.for_each_head(call.value[shared])
    return [output, log_sum / math.log(2), largest / math.log(2)]


def _backward(args: Sequence[Any], rounding: torch.dtype | None, budget: int) -> list[Any]:
    call = _Attention(args[:3], (args[7], *args[9:14]), rounding)
    output, log_sum, tangent, log_sum_tangent = args[3:7]
    derivative = _Broadcasting(args[8])
    gradients = [torch.zeros_like(tensor) for tensor in args[:3]]
    captured: list[Any] = [None] * len(call.score_inputs)
    for own, shared, places in call.blocks(budget):
        products, visible, scores = call.scores(own, shared, places)
        weights = _weights(scores.to(products.dtype), log_sum[own] * math.log(2))
        shift = (output[own] * tangent[own]).sum(-1)
        if log_sum_tangent is not None:
            shift -= log_sum_tangent[own] / math.log(2)
        of_weights = tangent[own] @ call.for_each_head(call.value[shared]).mT
        of_scores = weights * (of_weights - shift[..., None])
        results = derivative.run(products, *places, of_scores, *call.score_inputs)
        of_products = call.rounded(torch.where(visible, results[0], 0).to(weights.dtype))
        gradients[0][own] = of_products @ call.for_each_head(call.key[shared]) * call.scale
        parts = (
            of_products.mT @ call.query[own] * call.scale,
            call.rounded(weights).mT @ tangent[own],
        )
        for gradient, part in zip(gradients[1:], parts, strict=True):
            gradient[shared] += part.unflatten(0, (-1, call.group)).sum(1)
        for place, part in enumerate(results[5:]):
            if part is not None:
                captured[place] = part if captured[place] is None else captured[place] + part
    return [*gradients, captured]


def run_flex(node: Node, inputs: Inputs, wide: torch.dtype, *, rounds: bool, budget: int) -> Any:
    """The node's results in `wide`, with blocks that fit `budget`."""
    args, _ = arguments(node, [widened(value, wide) for value in inputs], wide)
    run = _backward if node.op.endswith("backward") else _forward
    return run(args, node.dtype if rounds else None, budget)
