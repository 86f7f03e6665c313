"""The independent model of split rounding, which src/model/model.h describes."""

import ctypes
from array import array
from ctypes import POINTER, c_int, c_void_p
from typing import NamedTuple

from gradsan.core.native import ERROR, fields, function

# A policy is any combination of the first three flags.
ROUNDED_MAXIMUM = 1
ROUNDED_LOG_SUM = 2
ROUNDED_BACKWARD = 4
POLICIES = range(8)
EAGER = ROUNDED_MAXIMUM | ROUNDED_LOG_SUM | ROUNDED_BACKWARD


class Problem(ctypes.Structure):
    """`gs_model_problem`."""

    _fields_ = fields(
        (c_void_p, "input weight bias targets"),
        (ctypes.c_int64, "batch in_channels out_channels height width kernel"),
    )


class Gradients(NamedTuple):
    """Flat float64 gradients, which `torch.frombuffer` reads, and the loss."""

    weight: "array[float]"
    bias: "array[float]"
    loss: float


_run = function("gs_model_run", ctypes.c_bool, POINTER(Problem), c_int, *[c_void_p] * 3, ERROR)
_policy_name = function("gs_model_policy_name", ctypes.c_char_p, c_int)


def policy_name(policy: int) -> str:
    """Which of the maximum, the log-sum and backward see rounded logits, as a phrase."""
    name = _policy_name(policy)
    if name is None:
        raise ValueError(f"the model has no policy {policy}")
    return name.decode()


def gradients(problem: Problem, policy: int) -> Gradients:
    """What a compiler that followed `policy` would compute."""
    bias = array("d", [0.0]) * problem.out_channels
    weight = bias * (problem.in_channels * problem.kernel**2)
    loss = ctypes.c_double()
    _run(problem, policy, ctypes.byref(loss), weight.buffer_info()[0], bias.buffer_info()[0])
    return Gradients(weight, bias, loss.value)
