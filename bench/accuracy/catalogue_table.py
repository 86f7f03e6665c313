"""Prints the catalogue × version table of the manual, from reports of `gradsan audit`.

    python -m bench catalogue_table AUDIT.json...

It first enters their results under `measured` in catalogue.json, in place of earlier ones for the
same version and device. Without reports it prints what the catalogue already holds.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from bench.harness import ROOT

CATALOGUE = ROOT / "python/gradsan/catalogue/catalogue.json"

Record = dict[str, Any]


def install_of(run: Record) -> tuple[str, str]:
    """The device, and the release without its build's suffix."""
    return run["device"], run["torch"].partition("+")[0]


def in_order(install: tuple[str, str]) -> tuple[str, list[int]]:
    return install[0], [int(number) for number in re.findall(r"\d+", install[1])]


def enter(records: list[Record], report: Record) -> None:
    device, torch = install = install_of(report["environment"])
    statuses = {row["id"]: row["status"] for row in report["audit"]}
    for record in records:
        if (status := statuses.get(record["id"])) in ("present", "absent"):
            runs = [run for run in record["measured"] if install_of(run) != install]
            runs.append({"torch": torch, "device": device, "present": status == "present"})
            record["measured"] = sorted(runs, key=lambda run: in_order(install_of(run)))


def table(records: list[Record]) -> str:
    installs = sorted({install_of(run) for r in records for run in r["measured"]}, key=in_order)
    rows = [["Entry", *(f"{torch} {device}" for device, torch in installs)]]
    rows.append(["---"] + [":-:"] * len(installs))
    present = dict.fromkeys(installs, 0)
    tested = dict.fromkeys(installs, 0)
    for record in records:
        marks = dict.fromkeys(installs, "")
        for run in record["measured"]:
            marks[install_of(run)] = "●" if run["present"] else "○"
            present[install_of(run)] += run["present"]
            tested[install_of(run)] += 1
        rows.append([f"[`{record['id']}`]({record['urls'][0]})", *marks.values()])
    rows.append(["Present", *(f"{present[each]} of {tested[each]}" for each in installs)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reports", nargs="*", type=Path, metavar="AUDIT.json")
    parser.add_argument("--catalogue", type=Path, default=CATALOGUE)
    options = parser.parse_args()
    records = json.loads(options.catalogue.read_text(encoding="utf-8"))
    for path in options.reports:
        report = json.loads(path.read_text(encoding="utf-8"))
        if report.get("command") != "audit":
            parser.error(f"{path} is not a report of `gradsan audit`")
        enter(records, report)
    if options.reports:
        text = json.dumps(records, indent=2, ensure_ascii=False)
        options.catalogue.write_text(f"{text}\n", encoding="utf-8")
    print(table(records))


if __name__ == "__main__":
    main()
