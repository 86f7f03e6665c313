"""Writes a kept call of a kernel out as a script that needs only PyTorch, and is a case too."""

import ast
import inspect
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import kernel_measure
from gradsan.core.native import Entry
from gradsan.core.render import kernel_script
from gradsan.core.secrets import Syntax, masked
from gradsan.core.stats import dtype_code
from gradsan.pytorch.export.graph_program import CASE_FILE
from gradsan.pytorch.export.own_files import replacing
from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals.hooks.origins import operator_arguments
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.kernel import code_of
from gradsan.pytorch.kernels.slicing import definitions_of
from gradsan.pytorch.tensors.snapshots import Snapshot

TENSOR_FILE = "repro_tensors.pt"
_MEASURES = Path(__file__).with_name("measures.py")


class _Source:
    """The text that makes the kernel and its arguments known."""

    def __init__(self) -> None:
        self.imports: list[str] = []
        self._wanted: dict[str, list[str]] = {}  # the names to take from each of the user's files

    def name_of(self, item: Any) -> str:
        """For a class or a function. A file of the user's that is in no package may train when it
        is imported."""
        code = code_of(getattr(item, "forward", item))
        if "<" in item.__qualname__ or code is None:
            raise ObstacleError(f"{item.__name__} is defined inside a function")
        if "." in item.__module__ or not is_users_file(code.co_filename):
            if is_users_file(code.co_filename):
                root = Path(code.co_filename).resolve().parents[item.__module__.count(".")]
                root = root.parent if Path(code.co_filename).stem == "__init__" else root
                self.imports += ["import sys", f"sys.path.insert(0, {str(root)!r})"]
            self.imports.append(f"import {item.__module__}")
            return f"{item.__module__}.{item.__qualname__}"
        self._wanted.setdefault(code.co_filename, []).append(item.__qualname__.partition(".")[0])
        return str(item.__qualname__)

    def literal(self, value: Any) -> str:
        if inspect.isfunction(value):
            return self.name_of(value)
        if isinstance(value, torch.dtype):
            return str(value)
        if isinstance(value, float):
            return f"float({str(value)!r})"
        try:
            ast.literal_eval(text := repr(tuple(value) if isinstance(value, torch.Size) else value))
        except (ValueError, SyntaxError):
            raise ObstacleError(f"an argument is a {type(value).__name__}") from None
        return text

    def definitions(self) -> str:
        if self._wanted:
            folders = sorted({os.path.dirname(os.path.abspath(path)) for path in self._wanted})
            parts = [definitions_of(path, names) for path, names in self._wanted.items()]
            text = "\n\n\n".join(parts)
            if _imports_from(text, folders):
                self.imports += ["import sys", f"sys.path[:0] = {folders!r}"]
            return text
        return ""


def _imports_from(text: str, folders: list[str]) -> bool:
    nodes = ast.walk(ast.parse(text))
    names = [getattr(n, "module", None) or getattr(n, "name", "") for n in nodes]
    modules = (sys.modules.get(name) for name in names)
    files = (getattr(module, "__file__", None) or "" for module in modules)
    return any(file.startswith(tuple(folders)) and is_users_file(file) for file in files)


def measures_named(names: list[str]) -> str:
    return definitions_of(str(_MEASURES), names, alone=True)


class Reproducible(Protocol):
    """A call that shows a finding."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> torch.device: ...

    def script(self, finding: Entry) -> tuple[str, dict[str, torch.Tensor]]:
        """And the tensors that it loads. Raises ObstacleError if the call cannot be written."""


class KernelCall(NamedTuple):
    call: KeptCall

    @property
    def name(self) -> str:
        return self.call.kernel.name

    @property
    def device(self) -> torch.device:
        return self.call.device

    def script(self, finding: Entry) -> tuple[str, dict[str, torch.Tensor]]:
        return _script_for(self.call, finding)


def _script_for(call: KeptCall, finding: Entry) -> tuple[str, dict[str, torch.Tensor]]:
    if call.attributes.exist:
        raise ObstacleError("it uses attributes of its tensors")
    origin, source = call.kernel.origin, _Source()
    args, keywords = call.args, dict[str, Any]()
    if origin.operator is not None and (own := operator_arguments(call.args)):
        args, keywords = own
        for part in filter(None, (origin.body, origin.backward)):
            source.name_of(part)
        target = f"torch.ops.{origin.operator}"
    elif origin.function is not None:
        target = f"{source.name_of(origin.function)}.apply"
    else:
        raise ObstacleError("it takes lists, or is known only as Dynamo traced it")
    places = [place for place, one in enumerate(args) if isinstance(one, Snapshot)]
    words = [f"input{k}" if k in places else source.literal(one) for k, one in enumerate(args)]
    words += [f"{key}={source.literal(one)}" for key, one in keywords.items()]
    definitions = source.definitions()
    measure = kernel_measure(finding["mechanism"]).decode()
    parts = {
        "subject": "a hand-written backward",
        "imports": "\n".join(dict.fromkeys(source.imports)),
        "definitions": definitions,
        "formals": ", ".join(f"input{place}" for place in places),
        "autocast": str(call.autocast),
        "call": f"{target}({', '.join(words)})",
        "measures": measures_named(["forward", measure]),
        "device": repr(call.device.type),
        "file": repr(TENSOR_FILE),
        "varied": str([place in call.varied for place in places]),
        "outputs": str(list(call.tangents or call.outputs)),
        "measure": measure,
    }
    script = kernel_script(parts, dtype_code(call.precision))
    return script, {f"input{place}": args[place].on_host().clone() for place in places}


def write_dump(call: Reproducible, folder: str, finding: Entry) -> str:
    """Returns the path of the case."""
    with replacing(Path(folder), [CASE_FILE, TENSOR_FILE]) as staging:
        script, inputs = call.script(finding)
        (staging / CASE_FILE).write_text(masked(script, Syntax.PYTHON), encoding="utf-8")
        torch.save(inputs, staging / TENSOR_FILE)
    return str(Path(folder, CASE_FILE))
