"""Compares the offset at which gradsan predicts a 5% error with the offset at which it happens.

Each case must read its offset from the variable OFFSET.

    python -m bench headroom --device cpu python/gradsan/catalogue/conv_log_softmax_by_hand.py
"""

import argparse
import os

from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.session.case_check import CaseChecker

OFFSETS = [round(8 * 2 ** (step / 2)) for step in range(17)]


def check_at(path, device, offset):
    os.environ["OFFSET"] = str(offset)
    with CaseChecker(load_case(path).program(device, 0), path) as checker:
        return checker.check_variant(checks=["backward"], as_shipped=False).report()


def worst_error(report):
    return max(tensor["error"] for tensor in report["tensors"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| Case | Verdict at offset 0 | Hazard's line | Predicted | Measured |")
    for path in options.cases:
        report = check_at(path, options.device, 0)
        hazard = report["hazards"][0]
        ruined = (at for at in OFFSETS if worst_error(check_at(path, options.device, at)) >= 0.05)
        print(
            f"| {os.path.basename(path)} | {report['verdict']} | {hazard['source']} "
            f"| {hazard['magnitude_at_5_percent']:.0f} | {next(ruined, None)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
