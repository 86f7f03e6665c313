"""Runs a script without dropout, or in float32, with no edit to it.

This is imported as PyTorch is, and must not import Dynamo.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.nn.modules import module
from torch.overrides import TorchFunctionMode

from gradsan.core.native import Entry
from gradsan.pytorch.internals.dispatch import runs_while_tracing, turn_autocast_off
from gradsan.pytorch.internals.hooks import compiles, training
from gradsan.pytorch.tensors.copies import is_plain

Call = tuple[Any, tuple[Any, ...], dict[str, Any]]  # a function and its arguments
Change = Callable[[Any, Any, Any], Call]

# The rates that were turned off; and the calls in forward passes since the last step, and their
# elements. That is NaN once some are in compiled code, which cannot count them.
_rates: set[float] = set()
_counts = [0.0, 0.0]

_LAYERS = (
    F.dropout,
    F.dropout1d,
    F.dropout2d,
    F.dropout3d,
    F.alpha_dropout,
    F.feature_alpha_dropout,
)
_OPERATORS = (torch.dropout, torch.dropout_, torch.feature_dropout, torch.native_dropout)
# The keyword, the place and the default of each one's rate; then the place of its `training`.
_DROPOUTS: dict[Any, tuple[str, int, float, int]] = {
    **dict.fromkeys((*_LAYERS, *_OPERATORS), ("p", 1, 0.5, 2)),
    **dict.fromkeys((torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu), ("dropout", 5, 0, 6)),
    F.scaled_dot_product_attention: ("dropout_p", 4, 0, 99),
    F.multi_head_attention_forward: ("dropout_p", 10, 0, 13),
}
_HALVES = (torch.bfloat16, torch.float16)
_READING_BYTES = (Tensor.view, torch.frombuffer, torch.from_file)


@runs_while_tracing
def _note_dropout(rate: float, elements: float) -> None:
    _rates.add(rate)
    if not training.is_in_a_pass():
        _counts[:] = _counts[0] + 1, _counts[1] + elements


def take_dropout() -> Entry:
    """The `dropout` and `dropped` of src/record/sketched.h."""
    news = {"dropout": sorted(_rates), "dropped": [*_counts]}
    _counts[:] = [0 * one for one in _counts]
    return news


def _mask_size(func: Any, args: Any) -> float:
    """NaN where that is not known."""
    if func in (*_LAYERS, *_OPERATORS) and args and isinstance(args[0], Tensor):
        return args[0].numel()
    if func is F.scaled_dot_product_attention and args[1:] and isinstance(args[0], Tensor):
        return args[0].shape[:-1].numel() * args[1].shape[-2]
    return math.nan


def _without_dropout(func: Any, args: Any, kwargs: Any) -> Call:
    if func not in _DROPOUTS:
        return func, args, kwargs
    keyword, place, default, switch = _DROPOUTS[func]
    if keyword == "dropout" and isinstance(args[3], list | tuple):  # a packed sequence
        place, switch = place + 1, switch + 1
    rate = args[place] if place < len(args) else kwargs.get(keyword, default)
    is_on = (
        args[switch] if switch < len(args) else kwargs.get("training", kwargs.get("train", True))
    )
    if not (isinstance(rate, float) and rate > 0 and is_on):
        return func, args, kwargs
    _note_dropout(rate, math.nan if torch.compiler.is_compiling() else _mask_size(func, args))
    if place < len(args):
        return func, (*args[:place], 0.0, *args[place + 1 :]), kwargs
    return func, args, {**kwargs, keyword: 0.0}


def _wide(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALVES else value


def _in_float32(func: Any, args: Any, kwargs: Any) -> Call:
    if func is Tensor.bfloat16 or func is Tensor.half:
        return Tensor.float, args, kwargs
    if func in _READING_BYTES:
        return func, args, kwargs
    return func, (*[_wide(one) for one in args],), {k: _wide(v) for k, v in kwargs.items()}


class _Rewriting(TorchFunctionMode):
    def __init__(self, change: Change) -> None:
        self._change = change

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, args, kwargs = self._change(func, args, kwargs or {})
        return func(*args, **kwargs)

    def during(self, started: training.Pass) -> training.After:
        """A mode is off inside each call that it handles, and a checkpoint recomputes in one."""
        self.__enter__()
        return lambda results: self.__exit__(None, None, None)

    def change_bodies(self, graph: fx.GraphModule) -> None:
        """For that reason, Dynamo traces the body of a checkpoint without it too."""
        for body in graph.modules():
            if body is not graph and isinstance(body, fx.GraphModule):
                for node in body.graph.nodes:
                    self._change_node(node)
                body.recompile()

    def _change_node(self, node: fx.Node) -> None:
        is_method = node.op == "call_method"
        if is_method or node.op == "call_function":
            old = getattr(Tensor, str(node.target), None) if is_method else node.target
            new, node.args, node.kwargs = self._change(old, node.args, node.kwargs)
            if new is not old:
                node.target = new.__name__ if is_method else new


def _widen(owner: object, name: str, tensor: Tensor | None) -> None:
    """For what is loaded from a file, or on another thread."""
    if tensor is not None and is_plain(tensor) and tensor.dtype in _HALVES:
        tensor.data = tensor.data.float()


def _turn_to_float32() -> None:
    set_default: Callable[[Any], None] = torch.set_default_dtype
    vars(torch)["set_default_dtype"] = functools.wraps(set_default)(lambda d: set_default(_wide(d)))
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    module.register_module_parameter_registration_hook(_widen)
    module.register_module_buffer_registration_hook(_widen)
    turn_autocast_off()


def rewrite(plan: Entry) -> None:
    """For good, as the plan's `without_dropout` and `in_float32` say."""
    if plan["in_float32"]:
        _turn_to_float32()
    for key, change in (("in_float32", _in_float32), ("without_dropout", _without_dropout)):
        if plan[key]:
            mode = _Rewriting(change)
            mode.__enter__()
            training.on_backward(mode.during)
            compiles.around_graphs(mode.change_bodies)
