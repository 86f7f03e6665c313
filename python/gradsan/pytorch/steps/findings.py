"""How the rules in src/steps are told of parameters and of lines of source."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.graph.sites import is_library_file, is_users_file, site_at
from gradsan.pytorch.internals.hooks.frames import running_frames
from gradsan.pytorch.program.names import Names

Line = tuple[str, int]


def users_line(frames: Iterable[Any] = ()) -> Line | None:
    """The innermost of the user's own that is running, or else that of a library."""
    frames = frames or running_frames()
    theirs = (one for one in frames if not one.f_globals.get("__name__", "").startswith("gradsan."))
    lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in theirs]
    outside = [line for line in lines if not is_library_file(line[0])]
    return next((line for line in outside if is_users_file(line[0])), next(iter(outside), None))


def site_of(line: Line | None) -> Entry | None:
    return site_at(*line)._asdict() if line else None


def likeness(tensor: Tensor) -> tuple[int, tuple[int, ...]]:
    return dtype_code(tensor.dtype), tuple(tensor.shape)


class ParameterNames(Names):
    def name_of(self, parameter: Tensor) -> str:
        self.learn([parameter])
        return self.get(parameter) or f"a tensor of shape {list(parameter.shape)}"

    def describe(self, parameters: Iterable[Tensor]) -> Entry:
        """As the `tensors` of src/steps/rules.h."""
        return {self.name_of(one): likeness(one) for one in parameters}
