"""Takes from a Python file what some of its definitions need, and none of the rest."""

import ast
import importlib.util
from collections.abc import Iterable
from pathlib import Path

from gradsan.base.errors import ObstacleError

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _bound_by(statement: ast.stmt) -> set[str]:
    """With an operator on which it registers something."""
    registrars: list[ast.AST] = []
    if isinstance(statement, _DEFINITIONS):
        names, registrars = {statement.name}, list(statement.decorator_list)
    elif isinstance(statement, ast.Expr):
        names, registrars = set(), [statement.value]
    elif isinstance(statement, ast.For | ast.While | ast.With) or "__main__" in ast.unparse(
        getattr(statement, "test", ast.Pass())
    ):
        return set()
    else:
        nodes = list(ast.walk(statement))
        names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        names |= {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
        names |= {n.name for n in nodes if isinstance(n, _DEFINITIONS)}
    for registrar in registrars:
        parts = ast.unparse(registrar).partition("(")[0].split(".")
        if "library" in parts or parts[-1].startswith("register_"):
            names.add(parts[0])
    return names


def _free_in(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    if isinstance(statement, _DEFINITIONS):
        own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        own -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return {node.id for node in names} - own


def definitions_of(path: str, names: Iterable[str], *, alone: bool = False) -> str:
    """With the imports and variables that they need, unless they are wanted `alone`."""
    try:
        text = importlib.util.decode_source(Path(path).read_bytes())
    except OSError:
        raise ObstacleError(f"its source, {path}, cannot be read") from None
    statements, lines = ast.parse(text).body, text.split("\n")
    wanted: set[str] = set(names)
    chosen: list[ast.stmt] = []
    while more := [one for one in statements if one not in chosen and _bound_by(one) & wanted]:
        chosen += more
        wanted = wanted.union(*map(_free_in, more))
    parts = []
    for one in (one for one in statements if one in chosen):
        if isinstance(one, _DEFINITIONS):
            first = min(node.lineno for node in (one, *one.decorator_list))
            parts.append("\n\n" + "\n".join(lines[first - 1 : one.end_lineno]) + "\n\n")
        elif not alone:
            parts.append(ast.get_source_segment(text, one) or "")
    return "\n".join(parts).replace("\n" * 5, "\n" * 3).strip("\n")
