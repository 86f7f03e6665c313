"""Lets a report on a dump speak of the lines and the parameters of the program that was dumped."""

import ast
import linecache
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gradsan.core.graph import Site
from gradsan.core.native import Entry
from gradsan.pytorch.export.graph_source import comment_parts, literal

HEADER = '"""A case for gradsan."""'
_VARIABLE = "ORIGINS = "
_NAMING_KEYS = ("name", "tensor", "tensors")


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
        self._path = os.path.abspath(path)
        linecache.checkcache(self._path)
        lines = linecache.getlines(self._path)
        self._lines = lines if lines and lines[0].startswith(HEADER) else []
        self._places: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        for line in (line for line in self._lines if line.startswith(_VARIABLE)):
            try:
                origins = ast.literal_eval(line.removeprefix(_VARIABLE))
                self._places, self._names = dict(origins["places"]), dict(origins["names"])
            except (SyntaxError, ValueError, TypeError, KeyError):
                continue  # It has been edited.

    def _site(self, line: int) -> Site | None:
        for text in reversed(self._lines[:line]):
            if parts := comment_parts(text):
                name, number, source = parts
                file, module = self._places.get(f"{name}:{number}", (name, None))
                return Site(file, number, source or None, module)
            if not text.startswith(" "):
                break
        return None

    def selectors(self, selectors: Sequence[str]) -> list[str]:
        """What the dump's `FILE:LINE:OPERATOR` selectors are in the dumped program."""
        split = (selector.rsplit(":", 2) for selector in selectors)
        ours = [
            (self._site(int(n)), op)
            for file, n, op in split
            if file == os.path.basename(self._path)
        ]
        return [f"{os.path.basename(s.file)}:{s.line}:{op}" for s, op in ours if s]

    def translate(self, report: Entry) -> Entry:
        if not self._lines:
            return report
        lists = {
            k: self._entry(report[k]) for k in ("tensors", "findings", "hazards") if k in report
        }
        return report | lists

    def _name(self, name: Any) -> Any:
        if isinstance(name, list):
            return [*map(self._name, name)]
        if not isinstance(name, str):
            return name
        return re.sub(r"^\w+(?=$| \()", lambda found: self._names.get(found[0], found[0]), name)

    def _entry(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [*map(self._entry, entry)]
        entry = entry | {key: self._name(entry[key]) for key in _NAMING_KEYS if key in entry}
        if entry.get("path"):
            entry["path"] = self._entry(entry["path"])
        if entry.get("uncompiled"):
            entry["uncompiled"] = self.selectors(entry["uncompiled"]) or entry["uncompiled"]
        if entry.get("file") == self._path and (site := self._site(entry["line"])):
            entry |= site._asdict()
        return entry
