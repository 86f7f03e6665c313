"""Watches one rank for signs that weights whose gradients differ are brought back together.

Local SGD averages them between two steps, or inside one. The first shows as an edit, and the second
as communication. Weight decay, clamping and pruning are edits too, but they only shrink a weight.
Until it finishes, this waits for no device.
"""

import weakref
from collections.abc import Sequence

from torch import Tensor
from torch.optim import Optimizer

from gradsan.base.errors import ObstacleError
from gradsan.core.steps import DriftSigns
from gradsan.pytorch.internals.hooks.collectives import Listener
from gradsan.pytorch.internals.hooks.optimizers import is_pytorchs, parameters_of
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.sketch import sample

_ELEMENTS, _WEIGHTS = 1024, 4


def shard_of(optimizer: Optimizer) -> set[int] | None:
    """The ids of the parameters that it hands to an inner optimizer, if that is not all of them."""
    inner = [one for one in vars(optimizer).values() if isinstance(one, Optimizer)]
    shard = {id(one) for part in inner for one in parameters_of(part)}
    return shard if inner and shard < set(map(id, parameters_of(optimizer))) else None


def _sample(tensor: Tensor) -> Tensor:
    return sample(dense(tensor), _ELEMENTS)


def _is_shrunk(now: Tensor, before: Tensor) -> Tensor:
    """Each element lies between 0 and what it was. NaN does too."""
    now = now.to(before.device)
    if now.is_complex():
        return ~(now.abs() > before.abs()).any()
    return ~((now < before.clamp(max=0)) | (now > before.clamp(min=0))).any()


class Drift:
    """Make it before the update of `step`."""

    def __init__(
        self, optimizer: Optimizer, weights: Sequence[Tensor], step: int, signs: DriftSigns
    ) -> None:
        self.optimizer, self.step, self.signs = weakref.ref(optimizer), step, signs
        self._listener = None if is_pytorchs(optimizer) else Listener()
        signs.may_be_local |= self._listener is not None
        self._weights = sorted(weights, key=Tensor.numel, reverse=True)[:_WEIGHTS]
        self._after_step: list[Tensor] = []
        self._only_shrank: list[Tensor | bool] = [True] * len(self._weights)
        # Each weight of this rank's shard, with samples of it and of its gradient.
        shard = shard_of(optimizer) or ()
        self._shard = [
            (one, _sample(one), _sample(one.grad))
            for one in weights
            if id(one) in shard and one.grad is not None and not one.grad.is_sparse
        ]
        self._kept_gradients: list[Tensor | bool] = []

    def before_step(self) -> None:
        for k, before in enumerate(self._after_step):
            is_shrunk = _is_shrunk(_sample(self._weights[k]), before)
            self._only_shrank[k] = is_shrunk & self._only_shrank[k]
        self._after_step = []

    def listen(self) -> None:
        self.stop_listening()  # A step that raised has never ended.
        if self._listener and not self._listener.has_heard:
            self._listener.start()

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.stop()

    def after_step(self) -> None:
        self.stop_listening()
        self._after_step = [_sample(one) for one in self._weights]
        # An optimizer that averages the gradients by itself changes them, or takes them away.
        for weight, _, gradient in () if self._kept_gradients else self._shard:
            is_kept = weight.grad is not None and (_sample(weight.grad) == gradient).all()
            self._kept_gradients.append(is_kept)

    def finish(self) -> DriftSigns:
        self.before_step()
        self.signs.was_edited = not all(self._only_shrank)
        has_moved = any((_sample(one).to(was) != was).any() for one, was, _ in self._shard)
        self.signs.is_sharded &= has_moved and all(self._kept_gradients)
        try:
            if self._listener:
                self._listener.require_silence()
        except ObstacleError:
            self.signs.step_communicates = True
        return self.signs
