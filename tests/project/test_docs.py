"""The documentation's examples run, and its links and flags exist."""

import re
import shlex

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_python_examples_run(name):
    namespace = {}
    for block in blocks(ROOT / name, "python"):
        exec(block, namespace)
    assert namespace["report"].verdict == "pass"


@pytest.mark.slow
def test_the_readmes_report_is_real(cli):
    result = cli("check", "examples/mixture.py", "--explain", "--device", "cpu", cwd=ROOT)
    assert result.status == 1
    shown = blocks(ROOT / "README.md", "text")[0]
    for part in (
        "2 of 2 gradients are wrong",
        "mixture.py:8",
        "Confirmed: rounding this one value",
    ):
        assert part in shown
        assert part in result.stdout


def test_commands_use_flags_that_exist(cli):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("gradsan ")]
    assert commands
    for _, command, *words in commands:
        usage = cli(command, "--help")
        assert usage.status == 0
        # What follows a script's name is the script's.
        scripts = [
            place
            for place, word in enumerate(words)
            if word.endswith(".py") or word in ("-m", "--")
        ]
        own = words[: scripts[0]] if command == "run" and scripts else words
        assert all(word in usage.stdout for word in own if word.startswith("--")), words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
