"""Devices that gradsan has not been run on."""

import platform

import pytest
import torch

from gradsan.core.judge import Ledger
from gradsan.pytorch.tensors.machine import environment, note_if_untested


@pytest.mark.parametrize(
    ("device", "hip", "named"),
    [("cpu", "6.4", None), ("cuda", None, None), ("cuda", "6.4", "ROCm"), ("xpu", None, "XPU")],
)
def test_an_untested_device_gets_a_note(monkeypatch, device, hip, named):
    monkeypatch.setattr(torch.version, "hip", hip)
    ledger = Ledger("check", "case")
    note_if_untested(ledger, torch.device(device))
    notes = [note.partition(".")[0] for note in ledger.report().get("notes", ())]
    assert notes == [f"This ran on {named}"] * bool(named)


def test_another_device_does_not_get_the_name_of_the_cpu():
    assert environment(torch.device("cpu"))["device_name"] == platform.machine()
    other = environment(torch.device("mps"))
    assert (other["device"], other["device_name"]) == ("mps", None)
