"""What a program has hung on a kernel's tensors, such as `weight.main_grad`, kept for their copies.

A copy gets copies of the attributes, so a repeat takes the real call's path and cannot write to the
job's own tensors. `.grad` counts as an attribute.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.internals.tensors import storage_address, tree_leaves
from gradsan.pytorch.tensors.copies import duplicate
from gradsan.pytorch.tensors.sketch import sketch
from gradsan.pytorch.tensors.snapshots import Snapshot, snapshot_all
from gradsan.pytorch.tensors.stats import comparable

Key = tuple[int, str]  # a tensor's place among the arguments, and the name of its attribute

_CONSTANTS = (str, bytes, int, float, type(None), enum.Enum, torch.dtype, torch.device, torch.Size)
_MOST_ITEMS, _MOST_LEVELS = 64, 3
# A tensor that is larger than this, and than its owner, is a buffer of the whole model.
_MOST_ELEMENTS = 1 << 16


def is_real(value: Any) -> bool:
    """A plain floating tensor that can be moved a little."""
    return comparable(value) and value.is_floating_point() and value.itemsize > 1


def widened(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    """The tensor itself, unless it is narrower than `dtype`."""
    is_narrower = (
        dtype and is_real(tensor) and torch.finfo(tensor.dtype).eps > torch.finfo(dtype).eps
    )
    return duplicate(tensor, dtype) if is_narrower else tensor


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    gradient = tensor.grad
    return vars(tensor) | ({} if gradient is None else {"grad": gradient})


class _Withheld:
    """Stands for an object that may lead back to the job's state, such as a bound method."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ObstacleError(f"it uses a tensor's attribute {self.__name}, which cannot be copied")

    __getattr__ = __call__ = __bool__ = __getitem__ = __setitem__ = __iter__ = __eq__ = _refuse
    __hash__ = object.__hash__


def _has_memory(value: Any) -> bool:
    return comparable(value) and storage_address(value) != 0


def _kept(value: Any, name: str, most: int, level: int = 0) -> Any:
    if isinstance(value, _CONSTANTS):
        return value
    if _has_memory(value) and value.numel() <= most:
        return snapshot_all({name: value.detach()})[name]
    if type(value) in (tuple, list, dict) and len(value) <= _MOST_ITEMS and level < _MOST_LEVELS:
        if type(value) is dict:
            return {key: _kept(one, name, most, level + 1) for key, one in value.items()}
        return type(value)(_kept(one, name, most, level + 1) for one in value)
    return _Withheld(name)


def _copied(kept: Any, dtype: torch.dtype | None, *, blank: bool) -> Any:
    if type(kept) is Snapshot:
        copy = duplicate(widened(kept.exact(), dtype))
        return copy.zero_() if blank else copy
    if type(kept) is dict:
        return {key: _copied(one, dtype, blank=blank) for key, one in kept.items()}
    if type(kept) in (tuple, list):
        return type(kept)(_copied(one, dtype, blank=blank) for one in kept)
    return kept


class Attributes:
    """Of one real call. Make it before the forward pass."""

    def __init__(self, tensors: Mapping[int, Tensor]) -> None:
        # Holding an activation would keep its memory for longer than the job does.
        self._owners = {
            k: one for k, one in tensors.items() if vars(one) or (one.is_leaf and one.requires_grad)
        }
        self._for_forward = self._keep(self._now())
        self._for_backward: dict[Key, Any] = {}  # those that the program set between the passes
        self._after_forward: dict[Key, int] = {}
        self._were_filled: set[Key] = set()
        self.exist = bool(self._for_forward)
        # Sketches of what the real backward left in those that were empty before it.
        self.received: dict[Key, Tensor] = {}
        # For each input whose gradient backward adds to an attribute, that attribute's name.
        self.accumulators: dict[int, str] = {}

    def _now(self) -> dict[Key, Any]:
        owners = self._owners.items()
        return {(k, name): one for k, owner in owners for name, one in attributes_of(owner).items()}

    def _keep(self, values: dict[Key, Any]) -> dict[Key, Any]:
        return {
            (k, name): _kept(one, name, max(self._owners[k].numel(), _MOST_ELEMENTS))
            for (k, name), one in values.items()
        }

    def _gradient_like(self) -> dict[Key, Tensor]:
        return {
            (k, name): one.detach()
            for (k, name), one in self._now().items()
            if _has_memory(one) and is_real(one) and one.numel() == self._owners[k].numel()
        }

    def after_forward(self) -> None:
        self._after_forward = {key: id(one) for key, one in self._now().items()}

    def before_backward(self) -> None:
        now = self._now().items()
        self._for_backward = self._keep(
            {key: one for key, one in now if self._after_forward.get(key) != id(one)}
        )
        self._were_filled = {key for key, one in self._gradient_like().items() if one.any()}

    def after_backward(self) -> None:
        self.received = {
            (k, name): sketch(one.to(self._owners[k].dtype))
            for (k, name), one in self._gradient_like().items()
            if (k, name) not in self._were_filled and one.any()
        }
        self.exist |= bool(self._now())
        self._owners = {}

    @property
    def places(self) -> set[int]:
        """Of the inputs on which forward could find a tensor that is no gradient."""
        return {
            place
            for (place, name), kept in self._for_forward.items()
            if name not in ("grad", self.accumulators.get(place))
            and any(type(one) is Snapshot for one in tree_leaves(kept))
        }

    def put_on(
        self,
        args: Sequence[Any],
        dtype: torch.dtype | None,
        *,
        backward: bool = False,
        blank: int | None = None,
    ) -> None:
        """Before one pass of a repeat. An accumulator starts from zero, and so do all the tensors
        that hang on the argument at `blank`."""
        kept = self._for_backward if backward else self._for_forward
        for (place, name), one in kept.items() if self.exist else ():
            is_blank = place == blank or self.accumulators.get(place) == name
            copy = _copied(one, dtype, blank=is_blank)
            if name != "grad":
                vars(args[place])[name] = copy
            elif isinstance(copy, Tensor):
                args[place].grad = copy.to(args[place].dtype)

    def gradients(self, args: Sequence[Any], returned: dict[int, Tensor]) -> dict[int, Tensor]:
        """After a repeat: what backward returned, or else what it added to an accumulator."""
        return returned | {
            place: getattr(args[place], name).reshape(args[place].shape).to(args[place].dtype)
            for place, name in self.accumulators.items()
        }
