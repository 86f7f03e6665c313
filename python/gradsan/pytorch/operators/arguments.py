"""An operator's arguments, with the tensors taken out so that others can be put in."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.operators import formals
from gradsan.pytorch.operators.formulas import FORMULAS, Named
from gradsan.pytorch.replay.operators import substitute
from gradsan.pytorch.tensors.copies import wide_dtype


@dataclasses.dataclass(frozen=True)
class _Slot:
    """Stands for a tensor."""

    number: int


def short_name(op: Any) -> str:
    return str(op.overloadpacket.__name__)


def by_name(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Named:
    """With the defaults, in the order of the schema."""
    return {
        one.name: args[k] if k < len(args) else kwargs.get(one.name, one.default_value)
        for k, one in enumerate(formals(op))
    }


def written_by(op: Any) -> list[str]:
    return [one.name for one in formals(op) if one.alias_info and one.alias_info.is_write]


def with_places(named: Named, place_of: Callable[[Tensor], int]) -> Named:
    """It keeps no generator of the job's either."""

    def taken_out(item: Any) -> Any:
        if isinstance(item, Tensor):
            return _Slot(place_of(item))
        return None if isinstance(item, torch.Generator) else item

    return dict(substitute(named, taken_out))


def with_tensors(named: Named, tensors: Any, dtype: torch.dtype | None) -> Named:
    """With a `dtype`, which the tensors have, the arguments ask for no other."""

    def put_in(item: Any) -> Any:
        if isinstance(item, _Slot):
            return tensors[item.number]
        return wide_dtype(item, dtype) if dtype and isinstance(item, torch.dtype) else item

    return dict(substitute(named, put_in))


def listed(results: Any) -> list[Any]:
    """An operator's results, with those of a list in its place."""
    parts = results if isinstance(results, tuple | list) else [results] * (results is not None)
    return [one for part in parts for one in (part if isinstance(part, list) else [part])]


def evaluate(op: Any, named: Named) -> list[Any]:
    """On arguments in float64."""
    formula = FORMULAS.get(short_name(op))
    return listed(formula(op, named) if formula else op(**named))
