"""Operators as objects: their types, schemas and kernels."""

import functools
import importlib
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

__all__ = ["HigherOrderOperator", "OpOverload", "OpOverloadPacket"]

TO_COPY = torch.ops.aten._to_copy.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default
SOFTMAXES = (torch.ops.aten._softmax.default, torch.ops.aten._log_softmax.default)
CTC_LOSS, CTC_LOSS_BACKWARD = torch.ops.aten._ctc_loss, torch.ops.aten._ctc_loss_backward
CUDNN_ATTENTION_BACKWARD = torch.ops.aten._scaled_dot_product_cudnn_attention_backward.default
PLAIN_ATTENTION = torch.ops.aten._scaled_dot_product_attention_math
FUSED_ATTENTION = [
    f"_scaled_dot_product_{way}_attention" for way in ("flash", "efficient", "cudnn")
]
# Operators whose backward kernels compiled code may call, by a word in the names of their callers.
_LIBRARY_KERNELS = {
    "attention": [*FUSED_ATTENTION, "_scaled_dot_product_flash_attention_for_cpu"],
    "conv": ["convolution"],
    "grid_sample": ["grid_sampler_2d", "grid_sampler_3d"],
    "avg_pool": ["avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"],
    "pad": [f"{way}_pad{rank}d" for way in ("reflection", "replication") for rank in (1, 2, 3)],
    "interpolate": [
        *(f"upsample_{way}" for way in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")),
        *(f"_upsample_{way}_aa" for way in ("bilinear2d", "bicubic2d")),
    ],
}
# That word, each operator and its backward.
LIBRARY_KERNELS = [
    (word, *(getattr(torch.ops.aten, name + part).default for part in ("", "_backward")))
    for word, names in _LIBRARY_KERNELS.items()
    for name in names
]


def formals(op: Any) -> Sequence[Any]:
    return op._schema.arguments


def result_types(op: Any) -> list[str]:
    return [str(result.type) for result in op._schema.returns]


def writes_to_arguments(op: Any) -> bool:
    return bool(op._schema.is_mutable)


def argument(target: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
    """An operator's argument by its name in the schema, or None."""
    for position, formal in enumerate(formals(target)):
        if formal.name == name:
            return args[position] if position < len(args) else kwargs.get(name)
    return None


def kernel_of(target: Any) -> Any:
    """What a call from Python reaches."""
    return target._op if isinstance(target, OpOverload) else target


class _Detour:
    """Some releases hash an operator by its kernel. With another hash it would drop out of each of
    PyTorch's tables, such as that of Inductor's lowerings, and compile to other code."""

    def __init__(self, kernel: Any, hook: Callable[..., Any]) -> None:
        functools.update_wrapper(self, kernel)
        self.kernel, self._hook = kernel, hook

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._hook(self.kernel, *args, **kwargs)

    def __hash__(self) -> int:
        return hash(self.kernel)


def divert(op: Any, hook: Callable[..., Any]) -> None:
    """Calls from Python reach `hook`, with the kernel before their arguments."""
    op._op = _Detour(op._op, hook)


def undivert(op: Any) -> None:
    if isinstance(op._op, _Detour):
        op._op = op._op.kernel


def composite_kernel_of(op: Any) -> Any:
    """The kernel that works through other operators, or None."""
    key = torch._C.DispatchKey.CompositeExplicitAutograd
    return functools.partial(op._op_dk, key) if op.has_kernel_for_dispatch_key(key) else None


def path_of(op: Any) -> str:
    """Below `torch.ops`."""
    if isinstance(op, HigherOrderOperator):
        return f"{op.namespace}.{op.name()}"
    return str(op)


def operator_at(path: str) -> Any:
    """Some are defined only once the compiler is imported, which takes seconds."""
    try:
        return operator.attrgetter(path)(torch.ops)
    except AttributeError:
        importlib.import_module("gradsan.pytorch.internals.pin_operator")
        return operator.attrgetter(path)(torch.ops)


def runs_on_cpu(op: Any) -> bool:
    """Some operators are not the dispatcher's, such as those on sizes."""
    name = op.name()
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    return not torch._C._dispatch_has_kernel(name) or has_kernel(name, "CPU")


def decomposition_of(op: Any) -> Any:
    """PyTorch's own, or None."""
    return decomposition_table.get(op)


def steps_of_kernel(op: Any) -> Any:
    """The decomposition of a fused kernel, or None. That of a basic operator only renames it."""
    steps = None if writes_to_arguments(op) or op.is_view else decomposition_of(op)
    return steps if getattr(steps, "__module__", "") == "torch._decomp.decompositions" else None


def replaced_kernels(keys: Collection[str]) -> list[str]:
    """Those of ATen's operators to which Python code has given a kernel at one of these keys."""
    parts = (one.split("/") for one in sorted(torch.library._impls))
    return [name for namespace, name, key in parts if namespace == "aten" and key in keys]
