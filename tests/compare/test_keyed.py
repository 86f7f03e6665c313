"""The sketch kernels, against what PyTorch computes from the same buckets."""

import pytest
import torch

from gradsan.core.stats import FOLDED_BUCKETS, KEYED_BUCKETS
from gradsan.pytorch.tensors.keyed import Item, keys_of, seeded_gradients, sketches

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def sketched(*items):
    return torch.frombuffer(bytearray(sketches(items)), dtype=torch.float64).view(len(items), -1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_sketch_sums_under_each_key_and_then_seeds(device, dtype):
    torch.manual_seed(0)
    distinct = keys_of(torch.cat([torch.randn(300), torch.tensor([0.0, -0.0, 1.0])]))
    buckets = sketched(*(Item(one) for one in distinct.split(1)))[:, :KEYED_BUCKETS]
    items, expected = [], []
    table = seeded_gradients(3, 0.0, dtype, torch.device(device))
    for count in (0, 1, 1000, 0, 1_200_003):
        chosen, values = torch.randint(len(distinct), (count,)), torch.randn(count).to(dtype)
        base = torch.randn(count).to(dtype)
        exact = values.double() - base.double()
        keyed = chosen.bincount(exact, len(distinct)).double() @ buckets
        folded = (torch.arange(count) % FOLDED_BUCKETS).bincount(exact, FOLDED_BUCKETS)
        expected.append(torch.cat([keyed, folded, exact.square().sum()[None]]))
        items.append(Item(*(one.to(device) for one in (distinct[chosen], values, base)), table))
    torch.testing.assert_close(sketched(*items), torch.stack(expected), rtol=1e-9, atol=1e-9)
    for item in items:
        places = (item.keys + 0).view(torch.int16).long() % 2**16
        assert torch.equal(item.values, table[places])


def test_seeded_gradients_are_exact_in_half_precision_and_change_with_the_step():
    cpu = torch.device("cpu")
    exact = seeded_gradients(0, 0.0, torch.float64, cpu)
    for dtype in (torch.float16, torch.bfloat16):
        assert torch.equal(seeded_gradients(0, 0.0, dtype, cpu).double(), exact)
    assert (seeded_gradients(1, 0.0, torch.float64, cpu) != exact).float().mean() > 0.99
    assert 0 < (seeded_gradients(0, 1e-5, torch.float64, cpu) / exact - 1).abs().max() <= 1e-5
