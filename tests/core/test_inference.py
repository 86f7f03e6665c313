"""The binding of the timing and convergence statistics. The C tests simulate their rates."""

import math

import pytest

from gradsan.core.inference import judge_convergence, needs_control, step_time_ratio
from gradsan.core.native import NativeError


def test_step_time_ratio():
    timing = step_time_ratio([2.0] * 7, [2.2, 2.4, 2.6, 2.8, 3.0, 3.2, 20.0])
    assert (timing.ratio, timing.low, timing.high) == pytest.approx((1.4, 1.1, 10.0))


def test_convergence():
    result = judge_convergence([(2.0, 0.5, 0.501, 0.6)] * 5)
    assert result.verdict == "worse"
    assert result.interval[0] < result.effect < result.interval[1]
    assert (result.effect, result.yardstick) == pytest.approx((0.2, 0.002))
    assert judge_convergence([(2.0, 0.5, 0.5, math.nan)]).verdict == "worse"
    assert judge_convergence([]).verdict == "undecided"


def test_convergence_by_two_measures():
    seeds = [(4.0, 1.0, 1.001, 1.2, 1.2)] * 5
    assert judge_convergence(seeds, [(4.0, 1.3, 1.301, 1.3, 1.1)] * 5).verdict == "undecided"
    near = [(4.0, 1.0, 1.001, 1.06, 1.06)] * 5
    assert judge_convergence(near, [(4.0, 1.3, 1.301, 1.3, 1.1)] * 5).verdict == "same"
    assert judge_convergence(seeds, [(4.0, 1.3, 1.301, 1.6, 1.1)] * 5).verdict == "worse"
    assert needs_control(seeds[0], 1.3) and not needs_control(seeds[0], 1.0)
    with pytest.raises(ValueError, match="cannot pair"):
        judge_convergence(seeds, [])


def test_bad_samples_are_refused():
    with pytest.raises(ValueError, match="cannot pair"):
        step_time_ratio([1.0], [])
    with pytest.raises(NativeError, match="positive"):
        step_time_ratio([1.0], [0.0])
