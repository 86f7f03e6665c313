"""Which calls of optimizers make one step of a script."""

import pytest
import torch

from gradsan.pytorch.recording.steps import OptimizerSteps


@pytest.mark.parametrize(
    ("calls", "groups", "expected"),
    [
        (".a.a..a", 1, ".0|.1|..2|"),
        (".c.c", 2, ".0|.1|"),  # one call for two groups
        (".ab.ab", 2, ".00|.11|"),  # a call for each group or optimizer
        (".cc.cc.cc", 2, ".0|0.11|.22|"),  # the same, but each call shows every group
        (".a.b.a.b", 2, ".0|.1|.2|.3|"),  # a GAN
        ("ababab", 2, "00|11|22|"),  # no backward pass is heard
        (".aaa", 1, ".0|1|2|"),  # nor is any after a warm-up
    ],
)
def test_a_step_is_passes_and_the_calls_that_follow(calls, groups, expected):
    """A dot is a backward pass, a letter a call, a digit its step, and a bar the end of a step."""
    a, b = ({"params": [torch.zeros(1, requires_grad=True)]} for _ in "ab")
    held = {"a": [a], "b": [b], "c": [a, b]}
    optimizers = {name: torch.optim.SGD(some) for name, some in held.items()}
    steps, heard = OptimizerSteps(lambda: groups), ""
    for call in calls:
        if call == ".":
            heard += "|" * steps.hear_pass() + "."
        else:
            heard += str(steps.number_of(optimizers[call]))
            heard += "|" * steps.hear_call(optimizers[call])
    assert heard == expected
