"""Tells a case file from a training script without running it, which could overwrite its work."""

import ast
import importlib.machinery
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from gradsan.base.errors import UsageError

_NAME = "case"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
# What can bind a name that the source does not spell.
_DYNAMIC = {"exec", "globals", "vars", "locals", "setattr", "__dict__", "__getattr__"}
_TRAINING = {"backward", "step", "fit", "save", "save_pretrained", "spawn", "main"}


def advice(command: str, path: str) -> str:
    line = f"gradsan {command}{' -o repro' * (command == 'repro')} --script {shlex.quote(path)}"
    return f"If it is a training script, type this, and then its own arguments:\n  {line}"


def refuse_script(command: str, path: str) -> None:
    """Raises UsageError unless the file defines `case`, or may do so and shows no training."""
    tree = _parsed(path)
    if tree is None:
        return  # Loading it says why, and runs nothing.
    binds = _binds(tree, os.path.dirname(os.path.abspath(path)), {os.path.abspath(path)})
    if not binds and (binds is False or _trains(tree)):
        raise UsageError(
            f"{path} defines no function `case`, so it was not run. {advice(command, path)}"
        )


def _parsed(path: str) -> ast.Module | None:
    try:
        return ast.parse(Path(path).read_bytes()) if os.path.isfile(path) else None
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _on_import(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a scope that run when the file is imported."""
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    for child in (
        node.orelse if is_guard and isinstance(node, ast.If) else ast.iter_child_nodes(node)
    ):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _on_import(child)


def _word(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", None)


def _defines(node: ast.AST) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name) == _NAME
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [one for target in targets for one in getattr(target, "elts", [target])]
        named = any(isinstance(one, ast.Name) and one.id == _NAME for one in names)
        # `args.case` and `cases[0]` may as well be a script's choice of experiment.
        return named and isinstance(node.value, ast.Lambda | ast.Name)
    return isinstance(node, _SCOPES) and _word(node) == _NAME


def _binds(tree: ast.Module, folder: str, seen: set[str]) -> bool | None:
    """None if only running it would tell."""
    nodes = list(_on_import(tree))
    if any(map(_defines, nodes)):
        return True
    stars = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.names[0].name == "*"]
    answers = {_exports(star, folder, seen) for star in stars}
    if True in answers:
        return True
    words = {_word(node) for node in ast.walk(tree)}
    stored = any(
        (isinstance(node, ast.Global) and _NAME in node.names)
        or (_word(node) == _NAME and isinstance(getattr(node, "ctx", None), ast.Store))
        for node in ast.walk(tree)
    )
    return None if None in answers or stored or words & _DYNAMIC else False


def _exports(star: ast.ImportFrom, folder: str, seen: set[str]) -> bool | None:
    """Finds the module by its path, since importing its package would run that."""
    above = [os.path.join(folder, *[".."] * (star.level - 1))]
    paths, origin = above if star.level else [folder, *sys.path], None
    for part in (star.module or "__init__").split("."):
        if (spec := importlib.machinery.PathFinder.find_spec(part, paths)) is None:
            return False if star.module in sys.builtin_module_names else None
        paths, origin = list(spec.submodule_search_locations or ()), spec.origin
    if origin is None or origin in seen or not origin.endswith(".py"):
        return False
    tree = _parsed(origin)
    binds = _binds(tree, os.path.dirname(origin), seen | {origin}) if tree else None
    # A library has many ways to bind names, and does not bind this one by chance.
    return bool(binds) if "-packages" in origin or origin.startswith(sys.base_prefix) else binds


def _is_trainer(function: ast.expr) -> bool:
    """`train(...)` or `trainer.train()`, but not `model.train()`."""
    owner = ast.unparse(getattr(function, "value", function))
    return _word(function) == "train" and "train" in owner.lower()


def _trains(tree: ast.Module) -> bool:
    """Whether importing it calls something that trains or saves, also through its own functions."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    nodes = list(_on_import(tree))
    for node in nodes:
        if not isinstance(node, ast.Call) or (name := _word(node.func)) is None:
            continue
        if isinstance(node.func, ast.Name) and name in functions:
            nodes.extend(_on_import(functions.pop(name)))
        elif name in _TRAINING or _is_trainer(node.func):
            return True
    return False
