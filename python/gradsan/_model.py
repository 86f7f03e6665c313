"""The independent model of split rounding, which src/model/model.h describes."""

import ctypes
from array import array
from typing import NamedTuple

from gradsan._native import Error, function, raise_if

# A policy is any combination of the first three flags.
ROUNDED_MAXIMUM = 1
ROUNDED_LOG_SUM = 2
ROUNDED_BACKWARD = 4
POLICIES = range(8)
EAGER = ROUNDED_MAXIMUM | ROUNDED_LOG_SUM | ROUNDED_BACKWARD
EXACT = 8  # In place of a policy: nothing is rounded anywhere.


class Problem(NamedTuple):
    """Addresses of contiguous buffers in host memory, which the caller keeps alive, and sizes."""

    input: int  # float32, batch × in_channels × height × width
    weight: int  # float32, out_channels × in_channels × kernel × kernel
    bias: int  # float32, out_channels
    targets: int  # int64, one position in the flattened map for each image
    batch: int
    in_channels: int
    out_channels: int
    height: int
    width: int
    kernel: int


class Gradients(NamedTuple):
    """Flat float64 gradients, which `torch.frombuffer` reads, and the loss."""

    weight: "array[float]"
    bias: "array[float]"
    loss: float


class _Problem(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in Problem._fields[:4]),
        *((name, ctypes.c_int64) for name in Problem._fields[4:]),
    )


_run = function(
    "gs_model_run",
    ctypes.c_bool,
    ctypes.POINTER(_Problem),
    ctypes.c_int,
    ctypes.POINTER(ctypes.c_double),
    ctypes.c_void_p,
    ctypes.c_void_p,
    ctypes.POINTER(Error),
)
_policy_name = function("gs_model_policy_name", ctypes.c_char_p, ctypes.c_int)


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
    loss, error = ctypes.c_double(), Error()
    addresses = weight.buffer_info()[0], bias.buffer_info()[0]
    raise_if(not _run(_Problem(*problem), policy, loss, *addresses, error), error)
    return Gradients(weight, bias, loss.value)
