"""A snapshot gives back the values and the layout that it was taken of."""

import multiprocessing

import pytest
import torch

from gradsan.pytorch.tensors.snapshots import snapshot_all

LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.T,
    "columns": lambda t: t[:, 2:5],
    "one row": lambda t: t[1:2],
    "expanded": lambda t: t[:1].expand(3, -1),
    "empty": lambda t: t[:0, ::2],
    "scalar": lambda t: t[1, 1],
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [4, 50_000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_later_writes_do_not_reach_a_snapshot(layout, rows, device):
    base = torch.arange(6.0 * rows, device=device).view(rows, 6)
    tensor = LAYOUTS[layout](base)
    expected, snapshot = tensor.clone(), snapshot_all({0: tensor})[0]
    base.zero_()
    kept = snapshot.exact()
    assert torch.equal(kept, expected) and kept.stride() == tensor.stride()
    box = tuple(slice(size // 2, size) for size in tensor.shape)
    assert torch.equal(snapshot.window(box), expected[box])
    assert torch.equal(snapshot.on_host(), expected.cpu())


def keep_a_large_tensor():
    torch.set_num_threads(1)  # The parent's thread pool is gone.
    assert snapshot_all({0: torch.ones(2**22)})[0].exact().all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_a_store_of_its_own():
    kept = snapshot_all({0: torch.ones(2**22)})[0]
    child = multiprocessing.get_context("fork").Process(target=keep_a_large_tensor)
    child.start()
    child.join()
    assert child.exitcode == 0 and kept.exact().all()
