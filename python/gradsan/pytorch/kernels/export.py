"""Writes a kept call of a kernel out as a script that needs only PyTorch, and is a case too."""

import ast
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import torch

from gradsan.base.errors import ObstacleError
from gradsan.base.staging import staged
from gradsan.core.native import Entry
from gradsan.pytorch.export.graph_program import CASE_FILE
from gradsan.pytorch.graph.sites import is_users_file
from gradsan.pytorch.internals.taps.origins import operator_arguments
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.kernel import code_of
from gradsan.pytorch.kernels.slicing import definitions_of
from gradsan.pytorch.tensors.snapshots import Snapshot

TENSOR_FILE = "repro_tensors.pt"
_MEASURES = Path(__file__).with_name("measures.py")
_MEASURE_OF = {
    "assumed-strides": "other_strides",
    "ignored-grad-output": "scaled_grad_output",
    "unwritten-memory": "poisoned_memory",
    "unrepeatable-backward": "second_call",
    "wrong-first-call": "second_call",
    "narrow-accumulator": "wider_dtype",
    "overwritten-tensor": "overwritten_tensors",
}
_SCRIPT = '''"""Shows a fault in a hand-written backward, and exits 1 while that is there."""

{imports}
import contextlib
from pathlib import Path
from typing import Any

import torch

{definitions}


def kernel({formals}):
    return {call}


{measures}


DEVICE = {device!r}
SAVED = torch.load(Path(__file__).with_name({file!r}), DEVICE)
INPUTS = [one.requires_grad_(varied) for one, varied in zip(SAVED.values(), {varied})]
AUTOCAST = {autocast}
OUTPUTS = {outputs}  # those that get a gradient
LIMIT = {limit}


def case(device):
    return (lambda *inputs: forward([x.clone() for x in inputs])), tuple(INPUTS)


if __name__ == "__main__":
    error = {measure}()
    print(f"torch {{torch.__version__}} {measure}: error {{error:.3g}}, limit {{LIMIT}}")
    raise SystemExit(not error <= LIMIT)
'''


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


def script_for(call: KeptCall, finding: Entry) -> tuple[str, dict[str, torch.Tensor]]:
    """And the inputs that it loads. Raises ObstacleError if the call cannot be written."""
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
    is_half = torch.finfo(call.precision).eps > torch.finfo(torch.float32).eps
    script = _SCRIPT.format(
        imports="\n".join(dict.fromkeys(source.imports)),
        definitions=definitions,
        formals=", ".join(f"input{place}" for place in places),
        autocast=call.autocast,
        call=f"{target}({', '.join(words)})",
        measures=definitions_of(
            str(_MEASURES), ["forward", measure := _measure(finding)], alone=True
        ),
        device=call.device.type,
        file=TENSOR_FILE,
        varied=[place in call.varied for place in places],
        outputs=list(call.tangents or call.outputs),
        limit=0.01 if is_half else 0.001,
        measure=measure,
    )
    return script, {f"input{place}": args[place].on_host().clone() for place in places}


def _measure(finding: Entry) -> str:
    return _MEASURE_OF.get(finding["mechanism"], "finite_differences")


def write_case(folder: str, call: KeptCall, finding: Entry) -> str:
    script, inputs = script_for(call, finding)
    with staged(Path(folder), [CASE_FILE, TENSOR_FILE]) as staging:
        (staging / CASE_FILE).write_text(script, encoding="utf-8")
        torch.save(inputs, staging / TENSOR_FILE)
    return os.path.join(folder, CASE_FILE)
