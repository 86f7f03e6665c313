"""Finds the modules and data files that a case needs from around it."""

import ast
import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals.dynamo import is_compilers_file

_PACKAGE = str(Path(__file__).parents[1])
_DATA = (".safetensors", ".pt", ".pth", ".h5", ".hdf5", ".parquet", ".arrow")


class Neighbours:
    """Notes the files that are read from now on, until `collect`."""

    def __init__(self, case: str) -> None:
        self._case = Path(os.path.abspath(case))
        self._cwd = Path.cwd()
        self._opened: set[str] | None = set()
        sys.addaudithook(self._note)

    def _note(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._opened is not None and isinstance(args[0], str | os.PathLike):
            reads = args[2] & os.O_ACCMODE == os.O_RDONLY
            if reads and _is_users_call():
                self._opened.add(os.fsdecode(args[0]))

    def collect(self) -> dict[str, Path]:
        """The files, by their paths relative to the case, or to the working directory."""
        opened, self._opened = self._opened or set(), None
        home = self._case.parent
        files = [
            vars(m).get("__file__") for m in list(sys.modules.values()) if hasattr(m, "__dict__")
        ]
        modules = [Path(file) for file in files if isinstance(file, str) and is_users_file(file)]
        sources = [self._case, *(path for path in modules if path.is_relative_to(home))]
        # Compiled readers, such as that of safetensors, open files unheard.
        named = {text for path in sources for text in _strings_in(path) if text.endswith(_DATA)}
        found: dict[str, Path] = {}
        for name in sorted({*map(str, sources), *opened, *named}):
            for base in (self._cwd, home):
                path = Path(os.path.normpath(base / name))
                root = home if os.path.isabs(name) else base
                if path.is_relative_to(root) and os.path.isfile(path) and is_users_file(str(path)):
                    found[path.relative_to(root).as_posix()] = path
        return {name: path for name, path in found.items() if "__pycache__" not in name}


def _is_users_call() -> bool:
    """Whether the user's code is running, and not the compiler that it called."""
    frame: Any = sys._getframe(2)
    while frame is not None:
        path = frame.f_code.co_filename
        if is_compilers_file(path) or path.startswith(_PACKAGE):
            return False
        if is_users_file(path):
            return True
        frame = frame.f_back
    return False


def _strings_in(path: Path) -> list[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        constants = (
            n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.Constant)
        )
        return [node.value for node in constants if isinstance(node.value, str) and node.value]
    return []
