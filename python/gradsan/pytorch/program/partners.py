"""Matches the gradients of two cases as `compare` does: by the values that they are taken at."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gradsan.base.observer import Observer
from gradsan.core.experiment import conduct, spell
from gradsan.core.judge import Label
from gradsan.core.native import encode_json
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.tensors.keyed import Item, keys_of, real, sketches


class Side(NamedTuple):
    starts: dict[Label, Tensor]
    gradients: Results

    def flat(self, labels: Sequence[Label]) -> tuple[Tensor, Tensor]:
        """The keys and the gradients of these, end to end on the host."""
        starts = [real(self.starts[one]).cpu() for one in labels]
        pairs = zip(starts, map(self.gradients.get, labels), strict=True)
        values = [0 * start if one is None else real(one.to_dense()) for start, one in pairs]
        keys = torch.cat([keys_of(one).flatten() for one in starts])
        return keys, torch.cat([one.cpu().double().flatten() for one in values])

    def write(self, folder: str) -> str:
        """As a run of one step, in the form of src/record/sketched.h."""
        labels = [label for label, start in self.starts.items() if start.numel()]
        flat = [self.flat([label]) for label in labels]
        new = [
            {"name": label.name, "shape": [*self.starts[label].shape], "count": len(keys)}
            for label, (keys, _) in zip(labels, flat, strict=True)
        ]
        call = {"step": 0, "new": [one | {"dtype": "float64"} for one in new]}
        items = [item for keys, _ in flat for item in (Item(keys), Item(keys, keys))]
        items += [Item(*one) for one in flat] * 2
        Path(folder, "0.calls").write_bytes(
            encode_json(call | {"parameters": [*range(len(new))]}) + b"\n"
        )
        Path(folder, "0.sketches").write_bytes(sketches(items) if items else b"")
        return spell(folder)


def _by_key(keys: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Elements with one key cannot be told apart. Each gets their sum, at the size of one."""
    places, others = (one.view(torch.int16).long() % 2**16 for one in (keys + 0, wanted + 0))
    sums = places.bincount(values, 2**16) / places.bincount(minlength=2**16).clamp(min=1).sqrt()
    return sums[others]


def paired(ours: Side, theirs: Side) -> tuple[Results, Results, list[str]]:
    """Both sides' gradients, under our labels and in our shapes; and the names with no partner."""
    with tempfile.TemporaryDirectory() as a, tempfile.TemporaryDirectory() as b:
        found = conduct("match", {"a": ours.write(a), "b": theirs.write(b)}, Observer())
    first: Results = {}
    second: Results = {}
    for match in found["matches"]:
        own, other = ([Label(name, "gradient") for name in names] for names in match)
        starts = [ours.starts[one] for one in own]
        if len(own) == len(other) == 1 and torch.equal(
            starts[0], theirs.starts[other[0]].to(starts[0])
        ):
            first[own[0]], second[own[0]] = ours.gradients[own[0]], theirs.gradients[other[0]]
            continue
        keys, values = ours.flat(own)
        for results, side in ((first, (keys, values)), (second, theirs.flat(other))):
            parts = _by_key(*side, keys).split([real(one).numel() for one in starts])
            for label, start, part in zip(own, starts, parts, strict=True):
                results[label] = part.view(real(start).shape).to(real(start))
    order = [label for label in ours.starts if label in first]
    return {k: first[k] for k in order}, {k: second[k] for k in order}, found["unmatched"]
