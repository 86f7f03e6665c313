"""Seeds the generators that a script leaves to the system, so that its launches repeat.

Each generator of each process still draws numbers of its own, as it does in a plain run. Ranks
that drew the same batches would hide any failure to average their gradients.

`os.urandom`, and so `secrets` and `uuid4`, stay random, as do the names that `tempfile` makes.
"""

import collections
import ctypes
import functools
import gc
import hashlib
import os
import random
import re
import sys
from types import ModuleType
from typing import Any

from gradsan.base.imports import when_imported
from gradsan.core.job import launchers_place

_PARENT_VARIABLE = "GRADSAN_SEED_PARENT"
# These make a generator or a process only on behalf of their caller.
_INTERMEDIARIES = ("gradsan", "random", "numpy", "multiprocessing", "concurrent")
# As in `--rank 1` and `--device=cuda:1`. A port or a temporary name may differ in each launch.
_SMALL_NUMBER = re.compile(r"(.*[=:])?\d{1,3}")


def process_name() -> str:
    """The one that multiprocessing has given this process."""
    module = sys.modules.get("multiprocessing.process")
    return str(module.current_process().name) if module else "MainProcess"


def _identity(seed: int) -> str:
    """What tells a new process from the others of its launch, and is the same in each launch."""
    ranks = sorted(item for item in os.environ.items() if item[0].endswith("RANK"))
    numbers = [word for word in sys.argv[1:] if _SMALL_NUMBER.fullmatch(word)]
    parent = os.environ.get(_PARENT_VARIABLE)
    return repr((seed, parent, process_name(), launchers_place(), ranks, numbers))


def _number(text: str, bits: int) -> int:
    return int.from_bytes(hashlib.shake_256(text.encode()).digest(bits // 8 + 1), "big") % 2**bits


def _caller() -> str:
    """The module that wants a generator or a process."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in _INTERMEDIARIES:
            return module
        frame = frame.f_back
    return ""


class Seeds:
    """Takes the place of the system's entropy in this process, and in its forks. The global
    generators of the process that `is_script` get `seed` itself, whatever its arguments are."""

    def __init__(self, seed: int, *, is_script: bool) -> None:
        self._become(str(seed) if is_script else _identity(seed))
        if is_script:
            self._seed = seed
        self._fork = ""
        self._seed_python()
        when_imported("numpy.random", self._seed_numpy)
        when_imported("torch", self._seed_torch)
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def _become(self, identity: str) -> None:
        self._seed = _number(identity, 63)
        self._name = os.environ[_PARENT_VARIABLE] = str(self._seed)
        self._requests: collections.Counter[str] = collections.Counter()

    def _next(self) -> str:
        """Each module has its own count. Otherwise a generator or a process that only the compiler
        makes would change the script's later ones, which eager mode must share."""
        caller = _caller()
        self._requests[caller] += 1
        return f"{self._name} {caller} {self._requests[caller]}"

    def _entropy(self, bits: int) -> int:
        return _number(self._next(), bits)

    def _before_fork(self) -> None:
        self._fork = self._next()

    def _after_fork(self) -> None:
        """Python seeds `random` anew in a fork. NumPy and PyTorch go on from the parent's state."""
        self._become(self._fork)
        random.seed(self._seed)

    def _seed_python(self) -> None:
        original = random.Random.seed

        @functools.wraps(original)
        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            is_ours = a is None and _caller() != "tempfile"
            original(generator, self._entropy(128) if is_ours else a, version)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        vars(random)["seed"] = seed.__get__(vars(random)["seed"].__self__)
        random.seed(self._seed)

    def _seed_numpy(self, module: ModuleType) -> None:
        """Every unseeded generator of NumPy's starts from a SeedSequence, which asks `randbits`."""
        module.seed(self._seed % 2**32)
        vars(module.bit_generator)["randbits"] = self._entropy

    def _seed_torch(self, torch: ModuleType) -> None:
        """`torch.seed` and `torch.cuda.seed` call the method too."""
        torch.manual_seed(self._seed)

        def seed(generator: Any) -> int:
            generator.manual_seed(number := self._entropy(63))
            return number

        # The type refuses new attributes, and a subclass would miss the generators that exist.
        (methods,) = gc.get_referents(vars(torch.Generator))
        methods["seed"] = seed
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Generator))
