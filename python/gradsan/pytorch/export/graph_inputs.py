"""Source that makes a graph's inputs again, with their strides, aliasing and `requires_grad`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gradsan.pytorch.export.graph_source import literal
from gradsan.pytorch.export.graph_steps import UnwritableError
from gradsan.pytorch.internals.spellings import MARK_DYNAMIC
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.layouts import dense_order, memory_of, sharing_memory


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor that the source loads, or makes from `recipe` if it has one."""

    value: Tensor  # detached
    requires_grad: bool = False
    has_history: bool = False  # unlike a leaf, it may be written in place
    dynamic: tuple[int, ...] = ()  # the dimensions that were compiled as symbols
    recipe: str | None = None  # an expression for a contiguous tensor on `device`


@dataclass
class InputSource:
    """Lines that read the variables `device` and `stored`, and the tensors that `stored` holds."""

    lines: list[str] = field(default_factory=list)
    stored: dict[str, Tensor] = field(default_factory=dict)

    def fetch(self, name: str, value: Tensor, on_host: bool) -> str:
        self.stored[name] = value
        return f'stored["{name}"]' + (".cpu()" if on_host else "")


def copy_inputs(tensors: Mapping[str, Tensor], *, borrow: bool = False) -> dict[str, Input]:
    """Copies that share memory as the originals do; or, to `borrow`, views of the originals."""
    inputs = {}
    for name, tensor in tensors.items():
        if not is_plain(tensor):
            raise UnwritableError(f"its input {name} is not a plain dense tensor")
    for group in sharing_memory(tensors):
        memory = memory_of(tensors, group)
        start, memory = (0, memory) if borrow else (memory.storage_offset(), memory.clone())
        for name in group:
            tensor = tensors[name]
            copy = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - start)
            inputs[name] = Input(copy, tensor.requires_grad, not tensor.is_leaf)
    return {name: inputs[name] for name in tensors}


def _layout(tensor: Tensor, order: list[int]) -> str:
    """What gives a contiguous tensor this one's strides."""
    if order == sorted(order):
        return ""
    if tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last):
        return ".to(memory_format=torch.channels_last)"
    back = tuple(order.index(dimension) for dimension in range(len(order)))
    return f".permute{tuple(order)}.contiguous().permute{back}"


def input_source(
    inputs: Mapping[str, Input], fresh: Callable[[str], str], *, written: bool
) -> InputSource:
    """`written` says that the program writes in place, which a leaf would not allow."""
    source = InputSource()
    values = {name: item.value for name, item in inputs.items()}
    on_gpu = any(value.device.type != "cpu" for value in values.values())
    for group in sharing_memory(values):
        name, first = group[0], inputs[group[0]]
        on_host = on_gpu and first.value.device.type == "cpu"
        tail = ".requires_grad_()" if any(inputs[one].requires_grad for one in group) else ""
        tail += ".clone()" if written and any(inputs[one].has_history for one in group) else ""
        if len(group) == 1 and (order := dense_order(first.value)) is not None:
            made = first.recipe or source.fetch(name, first.value, on_host)
            source.lines.append(f"{name} = {made}{_layout(first.value, order)}{tail}")
            continue
        memory, base = memory_of(values, group), fresh(f"{name}_memory")
        source.lines.append(f"{base} = {source.fetch(base, memory, on_host)}{tail}")
        for one in group:
            value, cut = values[one], ".detach()" if tail and not inputs[one].requires_grad else ""
            offset = value.storage_offset() - memory.storage_offset()
            view = literal((tuple(value.shape), value.stride(), offset))
            source.lines.append(f"{one} = {base}{cut}.as_strided{view}")
    for name, item in inputs.items():
        if item.dynamic:
            source.lines.append(f"{MARK_DYNAMIC}({name}, {list(item.dynamic)})")
    return source
