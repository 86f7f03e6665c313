"""Hears of what a checkpoint computes, and of the same value when it is computed again."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradsan.pytorch.internals.hooks.frames import Undo, running_frames, unseen

MODULE = "torch.utils.checkpoint"
# Gets the recomputed value.
Again = Callable[[Tensor], None]


class _Noted:
    """Stands for a saved tensor's shape and dtype, which PyTorch compares after recomputing."""

    def __init__(self, plain: Any, again: Again | None, tensor: Tensor | None) -> None:
        self.plain, self.again, self.tensor = plain, again, tensor

    @unseen
    def __ne__(self, other: Any) -> bool:
        differs = bool(self.plain != (other.plain if isinstance(other, _Noted) else other))
        if self.again and not differs and isinstance(other, _Noted) and other.tensor is not None:
            self.again(other.tensor)
        return differs

    def __repr__(self) -> str:
        return repr(self.plain)


def on_saving(hear: Callable[[Tensor], Again | None]) -> Undo:
    """Hears of each tensor that a checkpoint which is not reentrant drops, to compute it again."""
    table = sys.modules[MODULE]._allowed_determinism_checks_to_fns
    originals = dict(table)

    def noting(original: Any) -> Any:
        @unseen
        def describe(tensor: Tensor) -> Any:
            if sys._getframe(1).f_code.co_name == "check_recomputed_tensors_match":
                return _Noted(original(tensor), None, tensor)
            again = hear(tensor)
            return _Noted(original(tensor), again, None) if again else original(tensor)

        return describe

    table.update({name: noting(one) for name, one in originals.items() if one})
    return lambda: table.update(originals)


def is_reentrant_checkpoint(function: type) -> bool:
    return function is getattr(sys.modules.get(MODULE), "CheckpointFunction", None)


def callers_of_checkpoint() -> list[Any]:
    """The frames outside the innermost checkpoint that is running."""
    # With this frame among them, a cycle would keep all their tensors alive.
    frames, home = list(running_frames())[1:], sys.modules[MODULE].__file__
    codes = [frame.f_code for frame in frames]
    places = (k for k, c in enumerate(codes) if c.co_filename == home and "checkpoint" in c.co_name)
    return frames[next(places, 0) :]
