"""The rules of docs/internals/architecture.md that import-linter does not cover."""

import ast
import collections
import graphlib
import re

from conftest import ROOT

PACKAGE = ROOT / "python/gradsan"
C_LAYERS = (
    "base json tensor stats graph memory judge operators steps search io report ledger diff model "
    "render job record repro run experiment"
)
# Of Python itself: named tuples, frames, ctypes, and what ends an interpreter.
PYTHONS = {
    "_asdict",
    "_fields",
    "_replace",
    "_exit",
    "_getframe",
    "_shutdown",
    "_run_exitfuncs",
    "_run_module_as_main",
}


def trees():
    paths = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "catalogue")
    return {path: ast.parse(path.read_bytes()) for path in paths}


def test_no_folder_is_a_heap():
    files = [*PACKAGE.rglob("*.py"), *ROOT.glob("tests/**/*.py")]
    sizes = collections.Counter(path.parent for path in files if path.parent.name != "catalogue")
    assert max(sizes.values()) <= 20, sizes.most_common(1)


def test_no_python_modules_import_each_other():
    imports = {}
    for path, tree in trees().items():
        froms = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        named = {one for n in froms for a in n.names for one in (n.module, f"{n.module}.{a.name}")}
        imports[".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)] = named
    assert list(graphlib.TopologicalSorter(imports).static_order())


def test_c_files_use_only_what_lies_below_them():
    """A file uses the headers that it includes, and a source also those sources that it calls."""
    texts = {str(p.relative_to(ROOT / "src")): p.read_text() for p in ROOT.glob("src/**/*.[ch]")}
    definition = re.compile(r"^(?!static)\w[\w *]*?\b(gs_\w+)\([^;{]*\) \{", re.MULTILINE)
    homes = {name: file for file, text in texts.items() for name in definition.findall(text)}
    uses = {}
    for file, text in texts.items():
        called = re.findall(r"\b(gs_\w+)\(", text) if file.endswith(".c") else ()
        uses[file] = {homes.get(name, file) for name in called} - {file}
        uses[file].update(re.findall(r'#include "(\w+/.*\.h)"', text))
        layers = [C_LAYERS.split().index(one.partition("/")[0]) for one in (file, *uses[file])]
        assert layers[0] == max(layers), file
    assert list(graphlib.TopologicalSorter(uses).static_order())


def private_names(node, ours):
    """Attributes that nothing of ours defines, and paths into PyTorch, imported or spelt out."""
    if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and node.attr not in ours:
        yield node.attr
    if isinstance(node, ast.Import | ast.ImportFrom | ast.Constant):
        text = ast.unparse(node).replace(" import ", ".").replace(", ", ".")
        yield from re.findall(r"torch(?:\.\w+)*\._[^_]\w*", text)
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("attr", "patch.object")):
        yield from re.findall(r"'(_[^_]\w*)'", ast.unparse(node))


def test_pytorchs_private_names_are_all_in_internals():
    nodes = [(path, node) for path, tree in trees().items() for node in ast.walk(tree)]
    nodes = [(path, node) for path, node in nodes if "internals" not in path.parts]
    ours = PYTHONS | {node.name for _, node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for _, n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
    ours |= {ast.unparse(n.target) for _, n in nodes if isinstance(n, ast.AnnAssign)}
    assert not [(path.name, name) for path, node in nodes for name in private_names(node, ours)]
