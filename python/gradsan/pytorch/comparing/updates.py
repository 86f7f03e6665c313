"""Sketches each call of an optimizer, and then undoes it.

The real gradients are sketched, the optimizer is given seeded ones in their place, its update is
sketched, and the weights are put back. So gradients are always taken at the same weights, and
updates from the same gradients. src/record/sketched.h describes what is written.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.native import Entry, encode_json
from gradsan.pytorch.comparing import masters, rewrites
from gradsan.pytorch.comparing.clipping import Clipping, is_turned_off
from gradsan.pytorch.comparing.others import Others
from gradsan.pytorch.comparing.passes import Passes
from gradsan.pytorch.comparing.weights import (
    HeldWeight,
    can_hold,
    give_gradient,
    in_batches,
    keep_all,
    starting_sketches,
    undo_step,
)
from gradsan.pytorch.internals.hooks.optimizers import has_gradients, parameters_of
from gradsan.pytorch.internals.hooks.replicas import compresses_gradients
from gradsan.pytorch.internals.hooks.scaling import Clip, on_clipping, take_scale
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.keyed import sketches
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

# In a run whose weights move, the seeded gradients change by this share. An optimizer that works
# in half precision then rounds some of them otherwise.
_JITTER = 1e-5
_MOST_PARTS = 4  # of a setting, such as `betas`. A longer list has something of each weight.


@dataclasses.dataclass
class _Call:
    weights: list[HeldWeight]
    new: list[HeldWeight]
    entry: Entry
    rows: list[bytes]
    clipping: Clipping
    passes: int | None = None  # until the gradients were taken
    lent: list[Tensor] = dataclasses.field(default_factory=list)  # that had no gradient


def _settings(group: dict[str, Any]) -> Entry:
    """Its numbers and switches."""
    settings: Entry = {}
    for name, value in group.items():
        if is_turned_off(name, value):
            continue
        has_parts = isinstance(value, tuple | list) and len(value) <= _MOST_PARTS
        parts = value if has_parts and name != "params" else [value]
        for place, part in enumerate(parts):
            if isinstance(part, int | float) or (isinstance(part, Tensor) and part.numel() == 1):
                settings[f"{name}[{place}]" if parts is value else str(name)] = float(part)
    return settings


class Updates:
    """`step_of` gives the step of a call that is under way, and `compiled_dtypes` grows by those
    of the graphs that Dynamo captures. `optimizers` is as for Others."""

    def __init__(
        self,
        plan: Entry,
        stem: Callable[[], Path],
        step_of: Callable[[Optimizer], int],
        compiled_dtypes: set[torch.dtype],
        optimizers: Iterable[Optimizer],
    ) -> None:
        self._stem, self._step_of, self._compiled_dtypes = stem, step_of, compiled_dtypes
        self._move, self._epsilon = sum(plan["moves"]), plan["epsilon"]
        self.passes, self._names = Passes(), Names()
        self._held: dict[int, HeldWeight] = {}  # by the parameter's id
        self._indices: dict[int, int] = {}
        self._others = Others(self._names, optimizers)
        self._fetching: set[int] = set()  # optimizers that get the model's gradients by themselves
        # By the id of an optimizer's first weight.
        self._clippings = collections.defaultdict[int, Clipping](Clipping)
        self._call: _Call | None = None
        on_clipping(self._on_clip)

    def _on_clip(self, clip: Clip) -> None:
        if self._call and self._call.passes is not None:
            self._call.clipping.hear(clip.limit, "value" if clip.norm is None else "norm")

    def _hold(self, optimizer: Optimizer) -> list[HeldWeight]:
        """Returns the weights that are new."""
        trained = [
            one
            for one in dict.fromkeys(parameters_of(optimizer))
            if id(one) not in self._held and dense(one).numel()
        ]
        self._names.learn(trained)
        copies = masters.models_copies(trained, [*self.passes.leaves.values()], self._names)
        new = []
        for one in trained:
            copy = copies.get(id(one))
            name = self._names.get(one if copy is None else copy) or f"parameter {len(self._held)}"
            if not (one.requires_grad or one.grad is not None or copy is not None):
                continue
            if can_hold(one):
                new.append(self._held.setdefault(id(one), HeldWeight(one, name, copy)))
            else:
                self._others.left_out[name] = None
        if new and compresses_gradients(self._names.model_of(new[0].parameter)):
            self.passes.dtypes.add(torch.bfloat16)
        return new

    def starting(self, optimizer: Optimizer, has_closure: bool) -> None:
        if is_capturing():
            return
        with unnoticed():
            new = self._hold(optimizer)
            groups = enumerate(optimizer.param_groups)
            group_of = {id(one): place for place, group in groups for one in group["params"]}
            weights = [self._held[key] for key in group_of if key in self._held]
            weights = [*filter(_is_trained, weights)]
            entry = {
                "optimizer": type(optimizer).__name__,
                "is_fresh": not any(getattr(optimizer, "state", {}).values()),
                "groups": [group_of[id(one.parameter)] for one in weights],
            }
            keep_all(weights, is_first=bool(new))
            clipping = self._clippings[next(iter(group_of), 0)]
            self._call = _Call(weights, new, entry, [starting_sketches(new)], clipping)
        has_copies = any(one.copy is not None for one in new)
        if has_copies and not (has_closure or has_gradients(optimizer)):
            self._fetching.add(id(optimizer))
        if id(optimizer) in self._fetching:
            self.given(optimizer)

    def given(self, optimizer: Optimizer) -> None:
        if (call := self._call) is None or call.passes is not None:
            return
        call.passes, step = self.passes.count, self._step_of(optimizer)
        seeds = not isinstance(optimizer, torch.optim.LBFGS)  # which asks for further gradients
        fetches, jitter = id(optimizer) in self._fetching, _JITTER * bool(self._move)
        skips_rows = isinstance(optimizer, torch.optim.SparseAdam)
        with unnoticed():
            call.entry |= self.passes.take() | {"step": step, "is_seeded": seeds}
            call.entry["scale"] = take_scale(optimizer)
            every_owner = [one.owner(fetches) for one in call.weights]
            lacking = (one.grad is None or skips_rows for one in every_owner)
            call.entry["absent"] = [place for place, lacks in enumerate(lacking) if lacks]
            call.entry["settings"] = [*map(_settings, optimizer.param_groups)]
            for batch in in_batches(call.weights):
                owners = [one.owner(fetches) for one in batch]
                pairs = zip(batch, owners, strict=True)
                items = [a.gradient_item(b, step if seeds else None, jitter) for a, b in pairs]
                call.rows.append(sketches(items))
                for owner, item in zip(owners, items, strict=True) if seeds else ():
                    is_sparse = skips_rows
                    if owner.grad is None:
                        call.lent.append(owner)
                    else:
                        is_sparse = owner.grad.is_sparse
                    assert item.values is not None
                    give_gradient(owner, item.values, is_sparse=is_sparse)
            call.clipping.begin(every_owner if seeds else [])

    def done(self, optimizer: Optimizer) -> None:
        call, self._call = self._call, None
        if call is None:
            return
        with unnoticed():
            call.entry |= call.clipping.end(optimizer)
            found = masters.optimizers_own(optimizer, [one.parameter for one in call.new])
            for one, master in zip(call.new, found, strict=True):
                one.master = master
            edits: list[bytes | None] = []
            for batch in in_batches(call.weights):
                updates, found_edits = undo_step(batch, self._move, self._epsilon)
                call.rows.append(updates)
                edits += found_edits
            call.rows += filter(None, edits)
            call.entry["edited"] = [place for place, edit in enumerate(edits) if edit]
            for owner in call.lent:
                owner.grad = None
        call.entry["is_seeded"] &= call.passes == self.passes.count
        self._write(call)

    def _write(self, call: _Call) -> None:
        order = {key: place for place, key in enumerate(self.passes.leaves)}
        labels = []
        for one in call.new:
            self._indices[id(one)] = len(self._indices)
            labels.append(one.label() | {"order": order.get(id(one.owner(True)))})
        entry = call.entry | {
            "new": labels,
            "parameters": [self._indices[id(one)] for one in call.weights],
            "precision": self.passes.precision(self._compiled_dtypes),
            "torch": torch.__version__,
            "device": dense(call.weights[0].parameter).device.type if call.weights else None,
        }
        entry |= rewrites.take_dropout()
        entry |= self._others.survey(self._held.values(), self.passes.leaves.values())
        stem = self._stem()
        with open(f"{stem}.sketches", "ab") as values:
            values.writelines(call.rows)
        with open(f"{stem}.calls", "ab") as calls:
            calls.write(encode_json(entry) + b"\n")


def _is_trained(weight: HeldWeight) -> bool:
    owner = weight.owner(True)
    return owner.requires_grad or owner.grad is not None
