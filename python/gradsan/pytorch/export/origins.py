"""Lets a report on a dump speak of the lines and the parameters of the program that was dumped."""

import ast
import contextlib
import json
import linecache
import os
from collections.abc import Iterable, Mapping, Sequence

from gradsan.core.graph import Site
from gradsan.core.native import Entry
from gradsan.core.render import translate_report, translate_selectors
from gradsan.pytorch.export.graph_source import literal

HEADER = '"""A case for gradsan."""'
_VARIABLE = "ORIGINS = "


def origins_source(sites: Iterable[Site], names: Mapping[str, str]) -> list[str]:
    """Lines that say what the comments above the steps leave out. `names` are by variable."""
    places = {f"{os.path.basename(s.file)}:{s.line}": [s.file, s.module] for s in sites}
    origins = literal({"places": places, "names": dict(names)})
    return [
        "# For reports: each line's file and module, and each tensor's name.",
        _VARIABLE + origins,
    ]


class Origins:
    """Changes nothing unless `path` is a dump. One with no ORIGINS still has its comments."""

    def __init__(self, path: str) -> None:
        linecache.checkcache(path := os.path.abspath(path))
        lines = linecache.getlines(path)
        lines = lines if lines and lines[0].startswith(HEADER) else []
        self._dump: Entry = {"path": path, "lines": lines}  # as src/repro/origins.h describes it
        for line in (line for line in lines if line.startswith(_VARIABLE)):
            # It may have been edited.
            with contextlib.suppress(SyntaxError, ValueError, TypeError, KeyError):
                origins = json.loads(json.dumps(ast.literal_eval(line.removeprefix(_VARIABLE))))
                self._dump |= {"places": origins["places"], "names": origins["names"]}

    def selectors(self, selectors: Sequence[str]) -> list[str]:
        """What the dump's `FILE:LINE:OPERATOR` selectors are in the dumped program."""
        return translate_selectors(self._dump, list(selectors))

    def translate(self, report: Entry) -> Entry:
        return translate_report(self._dump, report) if self._dump["lines"] else report
