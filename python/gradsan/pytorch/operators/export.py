"""Writes a wrong call of an operator out as a script that needs only PyTorch, and is a case too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.core.native import Entry
from gradsan.core.render import kernel_script
from gradsan.core.stats import dtype_code
from gradsan.pytorch.kernels.export import TENSOR_FILE, measures_named
from gradsan.pytorch.operators.arguments import with_tensors
from gradsan.pytorch.operators.calls import Kept
from gradsan.pytorch.operators.operator_call import OperatorCall
from gradsan.pytorch.operators.pieces import fetch

_FUNCTION = """@torch.compiler.disable
def weighted({formals}):
    \"\"\"The operator's results, times the gradients that they got in the program.\"\"\"
    results = torch.ops.{operator}({arguments})
    results = results if isinstance(results, (tuple, list)) else [results]
    return sum((results[k].double() * SAVED[f"tangent{{k}}"]).sum() for k in {outputs})"""


class _Name(str):
    """Is written as it is."""

    __repr__ = str.__str__


def _source_of(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source_of, value))}]"
    if isinstance(value, float):
        return f"float({str(value)!r})"
    return repr(str(value) if isinstance(value, torch.device) else value)


class WrongCall(NamedTuple):
    """`exact` has the right gradients, where they are known."""

    call: OperatorCall
    tangents: Kept
    exact: Kept

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def device(self) -> torch.device:
        return self.call.device

    def script(self, finding: Entry) -> tuple[str, dict[str, Tensor]]:
        """And the tensors that it loads. Raises ObstacleError if the call cannot be written."""
        call, mechanism = self.call, finding["mechanism"]
        if call.draws or mechanism == "operator-state":
            raise ObstacleError("it is wrong only with the program's own state or random numbers")
        if not call.is_plain:
            raise ObstacleError("it writes to a view, or takes complex numbers")
        names: Sequence[str] = [_Name(f"input{place}") for place in range(len(call.layouts))]
        named = with_tensors({k: v for k, v in call.named.items() if k != "kept"}, names, None)
        measure = "stored_gradients" if self.exact else "slopes_at_the_inputs"
        definition = _FUNCTION.format(
            formals=", ".join(names),
            operator=call.op,
            arguments=", ".join(f"{key}={_source_of(one)}" for key, one in named.items()),
            outputs=[*self.tangents],
        )
        parts = {
            "subject": f"the backward of {call.name}",
            "imports": "",
            "definitions": definition,
            "formals": ", ".join(names),
            "autocast": "None",
            "call": f"weighted({', '.join(names)})",
            "measures": measures_named(["forward", measure]),
            "device": repr(call.device.type),
            "file": repr(TENSOR_FILE),
            "varied": str([place in call.varied for place in range(len(names))]),
            "outputs": "[0]",
            "measure": measure,
        }
        kept = {str(name): call.inputs[place] for place, name in enumerate(names)}
        kept |= {f"tangent{place}": one for place, one in self.tangents.items()}
        kept |= {f"exact{place}": one for place, one in self.exact.items()}
        tensors = {key: fetch(one, torch.device("cpu")).clone() for key, one in kept.items()}
        return kernel_script(parts, dtype_code(call.precision)), tensors
