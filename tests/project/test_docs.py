"""The documentation's examples run, and its links and flags exist."""

import os
import re
import shlex
import shutil
import sys

import pytest
from conftest import ROOT, UNGUARDED, long

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_python_examples_run():
    namespace = {}
    for block in blocks(ROOT / "docs/reference/python.md", "python"):
        exec(block, namespace)
    assert namespace["report"].verdict == "pass"


def shape_of(text):
    """Without the figures, versions and spacing that differ from machine to machine."""
    text = re.sub(r"torch \S+, \w+|[\d.]+ %(?! interval)( +\d+$)?", "#", text, flags=re.MULTILINE)
    return " ".join(text.split())


def assert_shown(shown, printed):
    rest = shape_of(printed)
    for piece in map(shape_of, shown.split("...")):
        assert piece in rest, printed
        rest = rest.partition(piece)[2]


def shown_commands():
    """Each command that a page follows with its output, and what all pages show of that."""
    pattern, shown = r"^```sh\ngradsan ([^\n]*)\n```\n\n```text\n(.*?)^```", {}
    for page in PAGES:
        for command, text in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL):
            shown.setdefault(command, []).append(text)
    return shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [long(one)[0] if one.startswith("fix") else one for one in shown_commands()]
)
def test_the_pages_show_real_output(cli, tmp_path, command):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    name, *words = shlex.split(command)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = () if name == "run" else UNGUARDED
    result = cli(name, *options, *words, cwd=tmp_path, env={"PATH": path, "COLUMNS": 100})
    for shown in shown_commands()[command]:
        assert_shown(shown, result.stderr if name == "run" else result.stdout)


def test_each_command_of_the_readme_and_the_tutorial_is_run():
    for page in (ROOT / "README.md", ROOT / "docs/tutorial.md"):
        commands = re.findall(r"^gradsan (.*)", "".join(blocks(page, "sh")), re.MULTILINE)
        assert commands and set(commands) <= set(shown_commands())


def test_the_tutorial_shows_the_example():
    script = (ROOT / "examples/train.py").read_text()
    assert_shown(blocks(ROOT / "docs/tutorial.md", "python")[0], script)


def test_commands_use_flags_that_exist(cli):
    lines = (
        "".join(one for page in PAGES for one in blocks(page, "sh"))
        .replace("\\\n", "")
        .splitlines()
    )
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
        own = own[: own.index("--script") + 1] if "--script" in own else own
        assert all(word in usage.stdout for word in own if word.startswith("--")), words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
