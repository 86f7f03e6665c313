"""What the checks run on, and what it may lack."""

import contextlib
import ctypes
import platform
from typing import Any

import torch

from gradsan.core.judge import Ledger
from gradsan.core.native import Entry


class NoCompilerError(RuntimeError):
    """Inductor found no C or C++ compiler."""


def uses_tf32(device: torch.device, *, convolves: bool) -> bool:
    """Whether products or convolutions of float32 round their inputs to float16's digits."""
    cudnn: Any = torch.backends.cudnn  # which gains its settings at run time
    products = torch.backends.cuda.matmul.fp32_precision
    return device.type == "cuda" and "tf32" in (products, convolves and cudnn.conv.fp32_precision)


def _name_of(device: torch.device) -> str | None:
    if device.type == "cpu":
        return platform.machine()
    backend: Any = getattr(torch, device.type, None)
    named = hasattr(backend, "get_device_name") and backend.is_available()
    return backend.get_device_name(device) if named else None


def note_if_untested(ledger: Ledger, device: torch.device) -> None:
    # PyTorch calls an AMD GPU a CUDA device.
    kind = "ROCm" if device.type == "cuda" and torch.version.hip else device.type.upper()
    if kind not in ("CPU", "CUDA"):
        ledger.note(f"This ran on {kind}. gradsan is tested only on CPUs and NVIDIA GPUs.")


def environment(device: torch.device, seed: int | None = None) -> Entry:
    return {
        "torch": str(torch.__version__),
        "device": device.type,
        "device_name": _name_of(device),
        "cuda": torch.version.cuda if device.type == "cuda" else None,
        "python": platform.python_version(),
        "seed": seed,
    }


def refuse_missing_compiler(error: Exception) -> None:
    """Raises NoCompilerError if that is what a failed compile comes down to."""
    text = str(error)
    if "No working C++ compiler" in text or "Failed to find C compiler" in text:
        raise NoCompilerError(
            "Inductor found no working C++ compiler. Install g++ or clang++, or name one in CXX "
            "(on a GPU, Triton also needs a C compiler, in CC)."
        ) from None


def misses_gpu() -> bool:
    """Whether the driver has a GPU for this process that this build of PyTorch cannot use."""
    count = ctypes.c_int()
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value > 0 and not torch.cuda.is_available()
