"""Both sides of a trace draw the same numbers."""

import pytest
import torch
import torch.nn.functional as F

import gradsan


@pytest.mark.every_torch
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("backend", ["aot_eager", "aot_eager_decomp_partition"])
def test_an_exponential_is_drawn_as_this_release_decomposes_it(backend):
    compiled = torch.compile(lambda x: F.gumbel_softmax(x, 0.3).sin().sum(), backend=backend)
    with gradsan.watch() as watch:
        compiled(torch.randn(8, 4, requires_grad=True)).backward()
    assert watch.report.verdict == "pass", str(watch.report)
