"""Fused attention, whose kernels refuse float64 or return garbage in it. The reference is its
formula, for a few rows of scores at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.base.shield import tick
from gradsan.core.stats import Stats
from gradsan.pytorch.internals.operators import formals
from gradsan.pytorch.operators.arguments import listed, with_tensors
from gradsan.pytorch.operators.calls import Tensors
from gradsan.pytorch.operators.formulas import Named
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.tensors.snapshots import Snapshot, snapshot_all
from gradsan.pytorch.tensors.stats import stats_of

_SCORES_AT_ONCE = 1 << 22
_ROLES = (("query",), ("key",), ("value",), ("attn_bias", "attn_mask"))


def is_fused_attention(op: Any) -> bool:
    name = op.name()
    return name.startswith("aten::_scaled_dot_product_") and "backward" not in name


class AttentionCall(OperatorCall):
    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        super().__init__(op, args, kwargs)
        self.has_slopes = False
        named = with_tensors(self.named, range(len(self.inputs)), None)
        self._roles = [next(filter(_is_given, map(named.get, names)), None) for names in _ROLES]
        self._output: Snapshot | None = None

    def complete(self, results: Any, node: Any) -> None:
        super().complete(results, node)
        self._keep_output(listed(results)[0])

    @classmethod
    def of_backward(cls, op: Any, named: Named) -> "AttentionCall":
        """From the arguments of the operator's backward, whose results are its node's."""
        given = {one.name: named[one.name] for one in formals(op) if one.name in named}
        wants = {one.name: True for one in formals(op) if one.name == "compute_log_sumexp"}
        call = cls(op, (), given | wants)
        call.complete_unrecorded(named["out"])
        call.edges = {k: place for k, place in enumerate(call._roles) if place is not None}
        call._keep_output(named["out"])
        return call

    def _keep_output(self, output: Tensor) -> None:
        if self.dropout_free():
            self._output = snapshot_all({0: output.detach()})[0]

    def _future(self, rows: slice, queries: int, keys: int, device: torch.device) -> Tensor:
        """FlashAttention on a GPU aligns the last query with the last key, and the others the
        first with the first."""
        ahead = keys - queries if self.kind == "_scaled_dot_product_flash_attention" else 0
        places = torch.arange(max(queries, keys), device=device)
        return places[:keys] > places[:queries][rows, None] + ahead

    def gradients(
        self,
        point: Tensors,
        tangents: Tensors,
        wanted: Sequence[int],
        *,
        rounding: torch.dtype | None = None,
        apply: Callable[[list[Tensor]], list[Any]] | None = None,
    ) -> Tensors:
        """A `rounding` falls where a kernel has one: on the weights, the output and the scores'
        gradient, but not on the scores."""
        if apply is not None:
            return super().gradients(point, tangents, wanted, apply=apply)

        def rounded(tensor: Tensor) -> Tensor:
            return tensor.to(rounding).double() if rounding else tensor

        query, key, value, bias = (None if k is None else point[k] for k in self._roles)
        assert query is not None and key is not None and value is not None
        (_, heads, queries, width), keys = query.shape, key.shape[2]
        scale = 1 / math.sqrt(width) if self.named["scale"] is None else self.named["scale"]
        sums = {k: torch.zeros_like(point[k]) for k in wanted}
        to_query, to_key, to_value, to_bias = (sums.get(k) for k in self._roles)  # type: ignore[arg-type]
        groups = torch.arange(heads, device=query.device) // (heads // key.shape[1])
        count = max(_SCORES_AT_ONCE // max(heads * keys, 1), 1)
        together = max(count // queries, 1)
        for first in range(0, len(query), together):
            batch = slice(first, first + together)
            own_keys, own_values = key[batch][:, groups], value[batch][:, groups]
            for rows in (slice(start, start + count) for start in range(0, queries, count)):
                tick()
                own_queries, tangent = query[batch, :, rows], tangents[0][batch, :, rows]
                scores = scale * own_queries @ own_keys.mT
                if bias is not None:
                    scores += _part_of(bias, batch, rows)
                if self.named["is_causal"]:
                    scores.masked_fill_(self._future(rows, queries, keys, key.device), -math.inf)
                # A row that may attend to nothing gives zeros.
                is_empty = (scores == -math.inf).all(-1, keepdim=True)
                weights = scores.softmax(-1).masked_fill_(is_empty, 0)
                output = rounded(rounded(weights) @ own_values)
                mean = (tangent * output).sum(-1, keepdim=True)
                to_scores = rounded(weights * (tangent @ own_values.mT - mean))
                if to_query is not None:
                    to_query[batch, :, rows] += scale * to_scores @ own_keys
                if to_key is not None:
                    to_key[batch].index_add_(1, groups, scale * to_scores.mT @ own_queries)
                if to_value is not None:
                    to_value[batch].index_add_(1, groups, rounded(weights).mT @ tangent)
                if to_bias is not None:
                    part = _part_of(to_bias, batch, rows)
                    part += to_scores.sum_to_size(part.shape)
        return {place: rounded(one) for place, one in sums.items()}

    def mask_evidence(self, tangent: Tensor, gradients: Tensors) -> tuple[int, Stats, float] | None:
        """The output is linear in the values, whatever the mask. So in each channel of each head,
        tangent times output equals gradient times value, if both passes had the same mask.

        Gives the place of the values, one sum against the other, and what rounding leaves of that.
        """
        place = self._roles[2]
        if self._output is None or place not in gradients or self._roles.count(place) > 1:
            return None
        value, output = self.inputs[place], self._output.get()
        assert isinstance(value, Snapshot)
        sums: list[list[Tensor]] = [[], []]
        squares = 0.0
        for pair, own in zip(
            ((gradients[place], value.get()), (tangent, output)), sums, strict=True
        ):
            for left, right in zip(*pair, strict=True):
                terms = (left.double() * right).reshape(value.shape[1], -1, value.shape[-1])
                own.append(terms.sum(1))
                squares += float(terms.square().sum())
        stats = stats_of(*map(torch.stack, sums))
        return place, stats, torch.finfo(self.precision).eps * math.sqrt(squares)


def _is_given(item: Any) -> bool:
    return item is not None


def _part_of(bias: Tensor, batch: slice, rows: slice) -> Tensor:
    """Of a tensor that is broadcast over the scores."""
    bias = bias[(None,) * (4 - bias.dim())]
    whole = slice(None)
    return bias[batch if len(bias) > 1 else whole, :, rows if bias.shape[2] > 1 else whole]
