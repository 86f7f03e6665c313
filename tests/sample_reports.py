"""Stored schema-1 reports, one for each command, and variations. Most figures are made up."""

import json
from pathlib import Path

FOLDER = Path(__file__).parent / "data" / "schema1"
COMMANDS = sorted(path.stem for path in FOLDER.glob("*.json"))

MARKUP = "</script><img src=x onerror=alert(1)>"
CONTROLS = "\x1b[2J\x1b]0;title\x07\x9b\r\u202e\ufffe"
VISIBLE_CONTROLS = r"\x1b[2J\x1b]0;title\x07\u009b\r\u202e\ufffe"

# These choose what is shown, so they must keep their values.
_KEYWORDS = {"verdict", "command", "status", "kind", "pass"}


def sample(command, **changes):
    return {**json.loads((FOLDER / f"{command}.json").read_text(encoding="utf-8")), **changes}


def with_prefix(value, prefix):
    """The report with `prefix` before every string that could come from a user."""
    if isinstance(value, dict):
        return {
            key: item if key in _KEYWORDS else with_prefix(item, prefix)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [with_prefix(item, prefix) for item in value]
    return prefix + value if isinstance(value, str) else value


def with_many_tensors(count):
    """A `check` report in which every hundredth gradient is wrong, and the last is the worst."""
    healthy, *_, wrong = sample("check")["tensors"]
    tensors = [
        {**(healthy if number % 100 else {**wrong, "error": number}), "name": f"layer{number}.w"}
        for number in range(1, count + 1)
    ]
    return sample("check", tensors=tensors)
