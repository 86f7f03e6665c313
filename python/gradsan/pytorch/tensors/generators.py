"""Saves the state of the default generators of PyTorch, Python and NumPy."""

import pickle
import random
import sys
from typing import Any

import torch


def _bytes_of(state: Any) -> bytes:
    return bytes(state.tolist()) if isinstance(state, torch.Tensor) else pickle.dumps(state)


class Generators:
    """Of the host, and of those of the devices that are GPUs."""

    def __init__(self, *devices: torch.device) -> None:
        gpus = [torch.cuda.default_generators[one.index] for one in devices if one.type == "cuda"]
        numpy = [sys.modules["numpy.random"]] if "numpy.random" in sys.modules else []
        owners: list[Any] = [torch.default_generator, *gpus, *numpy]
        ways = [(random.getstate, random.setstate), *((o.get_state, o.set_state) for o in owners)]
        self._saved = [(get, put, get()) for get, put in ways]

    def _moved(self) -> list[tuple[Any, Any]]:
        saved = self._saved
        return [(put, state) for get, put, state in saved if _bytes_of(get()) != _bytes_of(state)]

    @property
    def have_moved(self) -> bool:
        return bool(self._moved())

    def restore(self) -> None:
        """It sets none that is as it was, since another thread may be about to draw from that."""
        for put, state in self._moved():
            put(state)
