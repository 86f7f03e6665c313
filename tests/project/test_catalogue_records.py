"""The catalogue's records are complete, and agree with its cases."""

import datetime
import json

from conftest import ROOT

FOLDER = ROOT / "python/gradsan/catalogue"
RECORDS = json.loads((FOLDER / "catalogue.json").read_text(encoding="utf-8"))


def test_each_case_has_one_record():
    cases = [path.stem for path in FOLDER.glob("[!_]*.py")]
    assert sorted(record["id"] for record in RECORDS) == sorted(cases)


def test_each_record_has_its_evidence():
    for record in RECORDS:
        assert all(record[key] for key in ("title", "description", "urls", "cure")), record["id"]
        assert any(run["present"] for run in record["measured"]), record["id"]
        assert {run["device"] for run in record["measured"]} <= set(record["devices"]), record["id"]
        assert datetime.date.fromisoformat(record["upstream"]["read"])
