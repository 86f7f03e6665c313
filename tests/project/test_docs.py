"""The documentation's examples run, and its links and flags exist."""

import os
import re
import shlex
import shutil
import sys

import pytest
from conftest import ROOT, UNGUARDED, long

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_python_examples_run():
    namespace = {}
    for block in blocks(ROOT / "docs/python.md", "python"):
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


def steps_of_the_tutorial():
    pattern = r"^```sh\ngradsan ([^\n]*)\n```\n\n```text\n(.*?)^```"
    return re.findall(pattern, (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 3, *long(0, 2)])
def test_the_tutorial_and_the_readme_show_real_output(cli, tmp_path, step):
    command, shown = steps_of_the_tutorial()[step]
    shutil.copy(ROOT / "examples/train.py", tmp_path)
    name, *words = command.split()
    result = cli(name, *(UNGUARDED if "--script" in words else ()), *words, cwd=tmp_path)
    assert_shown(shown, result.stderr if name == "run" else result.stdout)
    if "--explain" in command:
        readme = ROOT / "README.md"
        assert f"gradsan {command}" in readme.read_text()
        assert_shown(blocks(readme, "text")[0], result.stdout.replace(" ".join(UNGUARDED), ""))


@pytest.mark.slow
def test_the_guide_to_compare_shows_real_output(cli):
    page = ROOT / "docs/compare.md"
    _, name, *words = shlex.split(blocks(page, "sh")[0])
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = cli(
        name, *UNGUARDED, *words, cwd=ROOT / "examples", env={"PATH": path, "COLUMNS": 100}
    )
    assert_shown(blocks(page, "text")[0].replace("1.040               5", ""), result.stdout)


def test_the_readme_shows_the_example():
    script = (ROOT / "examples/train.py").read_text()
    assert_shown(blocks(ROOT / "README.md", "python")[0], script)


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
        own = own[: own.index("--script") + 1] if "--script" in own else own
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
