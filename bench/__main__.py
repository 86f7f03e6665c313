"""Usage: python -m bench NAME [ARG...]

Run it in the checkout, after `make dev`. Each benchmark's first lines say what it takes.
"""

import ast
import os
import sys

from bench.harness import ROOT

FOLDERS = [ROOT / "bench/accuracy", ROOT / "bench/cost"]
BENCHMARKS = {path.stem: path for one in FOLDERS for path in sorted(one.glob("[a-z]*.py"))}


def summary(path):
    return ast.get_docstring(ast.parse(path.read_bytes())).partition("\n")[0]


def listing():
    lines = [__doc__]
    for folder in FOLDERS:
        own = {name: path for name, path in BENCHMARKS.items() if path.parent == folder}
        lines += [summary(folder / "__init__.py")]
        lines += [*(f"  {name:23}{summary(path)}" for name, path in own.items()), ""]
    return "\n".join(lines)


def main(name="--help", *words):
    if name in ("-h", "--help"):
        return print(listing(), end="")
    if name not in BENCHMARKS:
        sys.exit(f"There is no benchmark called {name}. `python -m bench` lists them.")
    # In the environment, since many start further Pythons.
    folders = [ROOT, ROOT / "python", ROOT / "tests", os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))
    module = f"bench.{BENCHMARKS[name].parent.name}.{name}"
    os.execv(sys.executable, [sys.executable, "-m", module, *words])


main(*sys.argv[1:])
