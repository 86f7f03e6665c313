"""The binding of the searches. tests/c/test_search.c covers the searches themselves."""

import math

import pytest

from gradsan.core.native import NativeError
from gradsan.core.search import minimise, smallest

PLENTY = {"probes": 1000, "seconds": math.inf}


@pytest.mark.parametrize("needed", [[], [0], [3, 41, 999]])
def test_finds_the_needed_items(needed):
    assert minimise(1000, set(needed).issubset, **PLENTY) == (needed, True)


def test_no_items_need_no_probe():
    assert minimise(0, pytest.fail, **PLENTY) == ([], True)


def test_keeps_the_best_when_the_budget_ends():
    assert minimise(100, lambda items: 2 in items, probes=3, seconds=60) == ([0, 1, 2, 3], False)
    assert minimise(3, pytest.fail, probes=9, seconds=-0.5) == ([0, 1, 2], False)


def test_finds_the_smallest_size():
    assert smallest(1, 4096, lambda size: size >= 37, **PLENTY) == 37
    assert smallest(1, 4096, lambda size: False, **PLENTY) == 4096


def test_errors_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        minimise(4, lambda items: 1 / 0, **PLENTY)
    with pytest.raises(NativeError, match="from 5 to 4"):
        smallest(5, 4, bool, **PLENTY)
