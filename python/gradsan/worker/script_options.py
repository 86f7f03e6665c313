"""Describes a `--script` to the experiments, as src/experiment/script/launch.h takes it."""

import os
import sys
from pathlib import Path

from gradsan.core.experiment import spell
from gradsan.core.native import EXECUTABLE, Entry


def writable_folders(options: Entry) -> list[str]:
    return [os.path.realpath(os.path.expanduser(one)) for one in options.get("writable", ())]


def describe_script(options: Entry, scratch: Path) -> Entry:
    words = [options["script"], *options.get("arguments", ())]
    return {
        "invocation": {"script": words, "steps": options.get("steps")},
        "seed": options["seed"],
        "words": [*map(spell, words)],
        "writable": [*map(spell, writable_folders(options))],
        "trust": options.get("trust", []),
        "scratch": spell(scratch),
        "executable": spell(EXECUTABLE),
        "python": spell(sys.executable),
    }
