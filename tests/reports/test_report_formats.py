"""The schema, the page, JUnit, and what every format does with hostile or odd reports."""

import json
import random
import re
import unicodedata
import xml.etree.ElementTree as ET

import pytest
from sample_reports import COMMANDS, CONTROLS, FOLDER, MARKUP, VISIBLE_CONTROLS, sample, with_prefix

from gradsan.core.native import EXECUTABLE
from gradsan.reports.report import Report


@pytest.fixture
def render(tmp_path):
    def saved(data, extension):
        path = tmp_path / f"report.{extension}"
        Report._from_dict(data).save(path)
        return path.read_bytes().decode()

    return saved


def embedded_json(page):
    return re.search(r'<script type="application/json" id="report">(.*?)</script>', page)[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_stored_report_opens_whole(cli, tmp_path, command):
    result = cli("report", FOLDER / f"{command}.json", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert result.status == 1
    assert result.report == json.loads(embedded_json(page)) == sample(command)


def test_unknown_keys_survive_and_a_newer_schema_is_refused(cli, tmp_path):
    path = tmp_path / "report.json"
    path.write_text(json.dumps(sample("check", later={"key": [1]})))
    assert cli("report", path).report["later"] == {"key": [1]}
    path.write_text(json.dumps(sample("check", schema=2)))
    result = cli("report", path)
    assert result.status == 2
    assert str(path) in result.stderr and "schema 2" in result.stderr


def test_all_commands_merge_into_a_valid_report(cli):
    result = cli("report", *(FOLDER / f"{command}.json" for command in COMMANDS))
    assert [part["command"] for part in result.report["parts"]] == COMMANDS
    assert len(result.report["tensors"]) == sum(len(sample(name)["tensors"]) for name in COMMANDS)


@pytest.mark.parametrize(
    "change",
    [{"verdict": "ok"}, {"environment": {}}, {"tensors": [{"name": "w"}]}, {"workarounds": [{}]}],
)
def test_the_schema_refuses(change):
    import jsonschema

    schema = json.loads(EXECUTABLE.with_name("report.schema.json").read_text())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(sample("check", **change), schema)


@pytest.mark.parametrize("command", COMMANDS)
def test_hostile_text_stays_text(render, command):
    data = with_prefix(sample(command), MARKUP + CONTROLS)
    text, junit, page = (render(data, extension) for extension in ("txt", "xml", "html"))
    assert json.loads(embedded_json(page)) == data
    assert "<" not in embedded_json(page)
    assert "<img" not in page + junit
    assert 'href="' not in page
    for output in (text, "".join(ET.fromstring(junit).itertext()), page.split("<script")[0]):
        assert VISIBLE_CONTROLS in output
        assert {c for c in output if unicodedata.category(c).startswith("C")} == {"\n"}


def test_a_hostile_tensor_keeps_its_name_in_junit(render):
    data = sample("check")
    data["tensors"][-1]["name"] = f"{MARKUP}]]>\"'&"
    failed = ET.fromstring(render(data, "xml")).findall(".//testcase[failure]")
    assert data["tensors"][-1]["name"] in [case.get("name") for case in failed]


@pytest.mark.parametrize(
    ("data", "failures", "errors", "skipped"),
    [
        (sample("check"), 3, 0, 1),
        (sample("check", verdict="warn", tensors=[]), 0, 0, 1),
        (sample("check", verdict="warn", tensors=[], strict=True), 1, 0, 1),
        (sample("check", verdict="inconclusive", tensors=[]), 0, 1, 1),
        (sample("run", verdict="pass", tensors=[], script_exit=7), 0, 1, 0),
        (sample("fix"), 0, 0, 0),
        (sample("converge"), 1, 0, 0),
        (sample("versions"), 2, 0, 1),
        (sample("audit"), 2, 0, 1),
        (sample("demo"), 0, 0, 0),
    ],
)
def test_junit_fails_when_the_command_does(render, data, failures, errors, skipped):
    suite = ET.fromstring(render(data, "xml")).find("testsuite")
    found = [len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error", "skipped")]
    stated = [int(suite.get(name)) for name in ("failures", "errors", "skipped")]
    assert found == stated == [failures, errors, skipped]
    assert int(suite.get("tests")) == len(suite)


def test_errors_are_drawn_in_model_order_on_a_log_scale(render):
    first = sample("check")["tensors"][0]
    errors = [0.001, 0.1, 0.01, 0]
    page = render(sample("check", tensors=[{**first, "error": e} for e in errors]), "html")
    dots = re.findall(r'cx="([\d.]+)%" cy="([\d.]+)%"', page)
    x, y = ([float(dot[axis]) for dot in dots] for axis in (0, 1))
    assert x == sorted(set(x))
    assert y[0] - y[2] == pytest.approx(y[2] - y[1], abs=0.02)
    assert y[1] < y[0] < y[3] == 100
    assert ">0 %</text>" in page


ODD_VALUES = [None, True, 0, -1, 1e308, -1e308, 5e-324, "", " % ", "x" * 300, [], [[]], {"": {}}]


def mutated(value, rng):
    if rng.random() < 0.08:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: mutated(item, rng) for key, item in value.items()}
    return [mutated(item, rng) for item in value] if isinstance(value, list) else value


def odd_report(command, rng):
    """A report with odd values everywhere but in the outline that the reader insists on."""
    data = sample(command)
    for key, value in data.items():
        if key in ("checks", "tensors", "findings", "hazards"):
            data[key] = [{k: mutated(v, rng) for k, v in entry.items()} for entry in value]
        elif key not in ("schema", "verdict", "environment"):
            data[key] = mutated(value, rng)
    return data


@pytest.mark.parametrize("command", COMMANDS)
def test_odd_values_give_well_formed_output(render, command):
    rng = random.Random(command)
    for _ in range(25):
        data = odd_report(command, rng)
        text = "".join(ET.fromstring(render(data, "xml")).itertext())
        page = render(data, "html").split("<script")[0]
        assert "FAULT" in text and "FAULT" in page
        assert not re.search(r"\(null\)|(?<![a-z])(nan|inf)(?![a-z])", text + page)
