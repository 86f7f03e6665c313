"""What the checks run on, and what it may lack."""

import platform

import torch

from gradsan.core.native import Entry


class NoCompilerError(RuntimeError):
    """Inductor found no C or C++ compiler."""


def environment(device: torch.device, seed: int | None = None) -> Entry:
    on_gpu = device.type == "cuda"
    return {
        "torch": str(torch.__version__),
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "cuda": torch.version.cuda if on_gpu else None,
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
