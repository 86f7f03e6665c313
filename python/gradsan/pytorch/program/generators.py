"""The global generators of PyTorch, Python and NumPy."""

import contextlib
import random
import sys
from collections.abc import Iterator

import torch

from gradsan.pytorch.tensors.generators import Generators


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def generator_states() -> list[bytes]:
    """A value that changes whenever PyTorch draws from a default generator. A GPU's counts only
    once it has been drawn from, since compiling for the CPU wakes a GPU that eager mode leaves."""
    states = [torch.get_rng_state()]
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    if gpus and gpus[torch.cuda.current_device()].get_offset():
        states.append(torch.cuda.get_rng_state())
    return [bytes(state.tolist()) for state in states]


@contextlib.contextmanager
def preserved_generators() -> Iterator[None]:
    """Restores all that `seed_everything` changes."""
    getattr(sys.modules.get("numpy"), "random", None)  # which NumPy imports only when asked
    # Without waking a GPU that is not in use.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    saved = Generators(*(torch.device("cuda", index) for index in gpus))
    try:
        yield
    finally:
        saved.restore()
