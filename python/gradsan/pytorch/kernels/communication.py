"""Finds a process group among what a kernel is handed, with which it must not be run again."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from gradsan.base.errors import CommunicatesError
from gradsan.pytorch.internals.hooks.groups import group_names, is_group
from gradsan.pytorch.internals.hooks.origins import keywords_among
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.program.state import parts, reachable


def refuse_groups(args: Sequence[Any]) -> None:
    """An extension can communicate through a group in ways that no listener hears."""
    names = group_names()
    if any(is_group(one) or (type(one) is str and one in names) for one in _handed(args)):
        raise CommunicatesError("it is handed a process group")


def _handed(args: Sequence[Any]) -> Iterator[Any]:
    """A group's name may be as plain as "0". So a string that an object holds is left out, unless
    its attribute speaks of a group."""
    given = [*args, *keywords_among(args)]
    yield from tree_leaves(given)
    attributes = [vars(one) for one in args if isinstance(one, Tensor)]
    for _, item in reachable([("", [given, attributes])]):
        yield item
        if isinstance(item, set | frozenset | Mapping):
            yield from filter(is_group, item)
        yield from (part for name, part in parts("", item) if "group" in name or "pg" in name)
