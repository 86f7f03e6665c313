"""The errors that cross layers, and one line for any failure."""

import contextlib
import sys
import traceback
from collections.abc import Iterator

_INTERNALS = "gradsan.pytorch.internals."
_LOOKING_UP = ("contextlib", "unittest.mock", "importlib", "_frozen_importlib")


class UsageError(Exception):
    """Bad usage or input. The user sees the message alone, and the exit status is 2."""


class ProgramError(Exception):
    """The user's program raised, as `__cause__`, when it ran eagerly."""


class ObstacleError(Exception):
    """A check cannot run on this graph, for the reason that the message gives."""


class SignalError(ObstacleError):
    """A signal handler of the job's has raised, which says nothing of the next try."""


class CommunicatesError(ObstacleError):
    """A kernel cannot be judged, since it is a collective."""


class OutOfTimeError(Exception):
    """A check has used up its time."""


class PrivateNameError(RuntimeError):
    """This PyTorch lacks a private name that gradsan needs."""


def _missing_name(error: BaseException) -> str | None:
    """What to tell the user, if this is `internals` failing to find a name."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    homes = (f.f_globals.get("__name__", "") for f in frames if f.f_code.co_name != "__getattr__")
    asker = ["", *(home for home in homes if not home.startswith(_LOOKING_UP))][-1]
    if not (isinstance(error, AttributeError | ImportError) and asker.startswith(_INTERNALS)):
        return None
    version = getattr(sys.modules.get("torch"), "__version__", "")
    return f"PyTorch {version} lacks a private name that gradsan needs: {error}"


@contextlib.contextmanager
def naming_what_is_missing() -> Iterator[None]:
    """Turns such a failure into a PrivateNameError."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        if message := _missing_name(error):
            raise PrivateNameError(message) from None
        raise


def lacks_memory(error: BaseException) -> bool:
    """PyTorch's CPU allocator raises a plain RuntimeError."""
    is_named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_named or "allocate memory" in str(error) or "bad_alloc" in str(error)


def describe_failure(error: BaseException) -> str:
    """One line on why something could not be done."""
    if isinstance(error, ObstacleError | OutOfTimeError | PrivateNameError):
        return str(error)
    if message := _missing_name(error):
        return message
    if isinstance(error, MemoryError):
        return str(error) or "the host ran out of memory"
    if type(error).__name__ == "OutOfMemoryError":
        return "the device ran out of memory"
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
