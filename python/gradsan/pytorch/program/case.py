"""Loads a case file."""

import contextlib
import importlib.machinery
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType

import torch
from torch.nn.parameter import is_lazy

from gradsan.base.errors import ProgramError, UsageError
from gradsan.pytorch.graph.sites import is_library_file, noting_constructions
from gradsan.pytorch.program.compiler import noting_compiles
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.tensors.machine import NoCompilerError

_EXPECTED = "case(device) must return (function or module, tuple of arguments)"


def choose_device(name: str | None) -> str:
    """The device that was asked for, if it exists; by default a GPU if there is one."""
    if name is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise UsageError(f"--device {name}: expected cpu, cuda or cuda:N.")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise UsageError(
                f"--device {name}: PyTorch {torch.__version__} sees no such CUDA GPU. "
                "Use --device cpu, or a machine and a build of PyTorch with CUDA."
            )
        torch.cuda.set_device(device.index or 0)
    return name


def describe_users_error(error: BaseException) -> str:
    """The error with the user's own frames, and none of ours or PyTorch's."""
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not is_library_file(f.filename)
    ]
    return "".join(
        [*traceback.format_list(frames), *traceback.format_exception_only(error)]
    ).rstrip()


@contextlib.contextmanager
def blaming_input(path: str) -> Iterator[None]:
    """Turns what is wrong with the user's program or machine into a usage error."""
    try:
        yield
    except ProgramError as error:
        details = describe_users_error(error.__cause__ or error)
        raise UsageError(f"{path} raised when run eagerly, without compiling:\n{details}") from None
    except NoCompilerError as error:
        raise UsageError(str(error)) from None


@dataclass
class Case:
    """A case file that has been imported."""

    path: str
    module: ModuleType

    def program(self, device: str, seed: int) -> Program:
        """Calls `case(device)`, with PyTorch seeded."""
        seed_everything(seed)
        try:
            with noting_constructions(), noting_compiles():
                made = self.module.case(device)
        except (Exception, SystemExit) as error:
            details = describe_users_error(error)
            raise UsageError(f"case({device!r}) in {self.path} raised:\n{details}") from None
        if not (isinstance(made, tuple | list) and len(made) == 2):
            raise UsageError(f"{self.path}: {_EXPECTED}, not {_kind_of(made)}.")
        function, args = made
        if not callable(function):
            raise UsageError(f"{self.path}: {_EXPECTED}, but the first is {_kind_of(function)}.")
        if not isinstance(args, tuple | list):
            raise UsageError(
                f"{self.path}: {_EXPECTED}, but the second is {_kind_of(args)}. "
                "A single argument is written (x,)."
            )
        if isinstance(function, torch.nn.Module) and any(map(is_lazy, function.parameters())):
            self._give_shapes(function, args)
        try:
            return Program(function, tuple(args), None, self._compile_keywords(), seed)
        except ValueError as error:
            raise UsageError(f"{self.path}: {error}.") from None

    def _give_shapes(self, module: torch.nn.Module, args: Sequence[object]) -> None:
        with blaming_input(self.path), torch.no_grad():
            try:
                module(*args)
            except Exception as error:
                raise ProgramError from error

    def _compile_keywords(self) -> dict[str, object]:
        keywords = getattr(self.module, "COMPILE", None) or {}
        try:
            if not isinstance(keywords, dict):
                raise TypeError(f"it is {_kind_of(keywords)}")
            inspect.signature(torch.compile).bind(None, **keywords)
            copied = dict(keywords)
            if copied.get("options"):
                copied["options"] = dict(copied["options"])
            torch.compile(_kind_of, **copied)
        except Exception as error:
            cause = str(error).partition(", known options")[0]
            raise UsageError(
                f"{self.path}: COMPILE must be a dict of torch.compile keywords: {cause}"
            ) from None
        return keywords


def _kind_of(value: object) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"


def load_case(path: str) -> Case:
    """Imports the file, with its folder first on the module path as if it were run."""
    if not os.path.isfile(path):
        raise UsageError(f"{path}: {'is a folder' if os.path.isdir(path) else 'no such file'}.")
    absolute = os.path.abspath(path)
    name = "gradsan_case"
    while name in sys.modules:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, absolute)
    module = ModuleType(name)
    module.__file__, module.__loader__ = absolute, loader
    sys.modules[name] = module
    sys.path.insert(0, os.path.dirname(absolute))
    try:
        with noting_compiles():
            exec(loader.source_to_code(loader.get_data(absolute), absolute), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} raised when imported:\n{describe_users_error(error)}") from None
    if not callable(getattr(module, "case", None)):
        raise UsageError(
            f"{path} defines no function `case`. {_EXPECTED}. For a training script, put --script "
            "before it."
        )
    return Case(path, module)
