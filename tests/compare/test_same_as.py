"""`check --same-as` on cases that lay the same weights out in two ways."""

import pytest

pytestmark = pytest.mark.slow
CASE = """
import torch

COMPILE = {{"backend": "aot_eager"}}

def case(device):
    generator = torch.Generator().manual_seed(0)
    x, q, k = (torch.randn(16, 16, generator=generator) for _ in range(3))
    {}
"""
APART = """q, k = q.requires_grad_(), k.requires_grad_()
    return lambda q, k: ((x @ q).tanh() * (x @ k)).sum(), (q, k)"""
FUSED = """both = torch.cat([k.T, q.T]).add({shift}).requires_grad_()
    def loss(both):
        k, q = (x @ both.T).chunk(2, 1)
        return (q.tanh() * ({times} * k - ({times} - 1) * k.detach())).sum()
    return loss, (both,)"""


@pytest.mark.parametrize(
    ("times", "shift", "verdict"), [(1, 0, "pass"), (1.2, 0, "fault"), (1, 0.5, "inconclusive")]
)
def test_fused_and_transposed_weights_are_matched(cli, tmp_path, times, shift, verdict):
    (tmp_path / "a.py").write_text(CASE.format(APART))
    (tmp_path / "b.py").write_text(CASE.format(FUSED.format(times=times, shift=shift)))
    report = cli("check", "a.py", "--same-as", "b.py", "--device", "cpu", cwd=tmp_path).report
    assert report["verdict"] == verdict
    compared = {one["name"] for one in report["tensors"] if one["check"] == "same-as"}
    if shift:
        assert "found for q, k, both." in report["reason"]
    else:
        assert compared == {f"{a} (both {b})" for a in "qk" for b in ("eager", "compiled")}
