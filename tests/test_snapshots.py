"""A snapshot gives back the values and the layout that it was taken of."""

import pytest
import torch

from gradsan.pytorch.tensors import Snapshot

LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.T,
    "columns": lambda t: t[:, 2:5],
    "one row": lambda t: t[1:2],
    "expanded": lambda t: t[:1].expand(3, -1),
    "empty": lambda t: t[:0, ::2],
    "scalar": lambda t: t[1, 1],
}
PLACES = [("cpu", True), *([("cuda", True), ("cuda", False)] * torch.cuda.is_available())]


@pytest.mark.parametrize(("device", "on_device"), PLACES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_later_writes_do_not_reach_a_snapshot(layout, device, on_device):
    base = torch.arange(24.0, device=device).view(4, 6)
    tensor = LAYOUTS[layout](base)
    expected, snapshot = tensor.tolist(), Snapshot(tensor, on_device=on_device)
    base.zero_()
    kept = snapshot.get()
    assert (kept.tolist(), kept.stride(), kept.device) == (expected, tensor.stride(), base.device)
