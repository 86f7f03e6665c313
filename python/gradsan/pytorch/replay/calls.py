"""What is kept of one checked call of a graph. None of it takes memory on the device."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradsan.base.errors import ObstacleError
from gradsan.core.judge import Label, Screen
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Symbols
from gradsan.pytorch.replay.tape import Tape
from gradsan.pytorch.tensors.copies import is_plain, writable_alias
from gradsan.pytorch.tensors.layouts import memory_of, sharing_memory
from gradsan.pytorch.tensors.modes import ambient_modes
from gradsan.pytorch.tensors.projections import Basis, Projections
from gradsan.pytorch.tensors.snapshots import snapshot_all


class KeptArguments:
    """Dynamo's arguments as they were before a call.

    Parameters are not copied. They stay as they are until the backward pass is over.
    """

    def __init__(self, args: Sequence[Any]) -> None:
        tensors = {id(arg): arg for arg in args if isinstance(arg, Tensor)}
        self._unkept = [type(t).__name__ for t in tensors.values() if not is_plain(t)]
        self._keys = [id(arg) if isinstance(arg, Tensor) else None for arg in args]
        self._others = [None if isinstance(arg, Tensor) else arg for arg in args]
        if self._unkept:
            tensors.clear()
        self._flags = {key: (t.requires_grad, t.is_leaf) for key, t in tensors.items()}
        self._parameters = {k: t for k, t in tensors.items() if isinstance(t, torch.nn.Parameter)}
        groups = sharing_memory(tensors)
        self.alias = any(len(group) > 1 for group in groups)
        # For each tensor that shares memory: the key of that memory, and its layout in it.
        self._views: dict[int, tuple[int, Any]] = {}
        copied = {}
        for group in (group for group in groups if not self._parameters.keys() >= set(group)):
            copied[group[0]] = memory_of(tensors, group) if len(group) > 1 else tensors[group[0]]
            for key in group if len(group) > 1 else ():
                offset = tensors[key].storage_offset() - copied[group[0]].storage_offset()
                self._views[key] = (group[0], (tensors[key].shape, tensors[key].stride(), offset))
        self._snapshots = snapshot_all(copied)

    @property
    def is_intact(self) -> bool:
        """FSDP frees a gathered parameter's memory between the passes, and after them."""
        return all(t.untyped_storage().nbytes() or not t.numel() for t in self._parameters.values())

    def restored(self) -> list[Any]:
        """On their devices again, for reading only. An intermediate's history is cut."""
        if self._unkept:
            raise ObstacleError(f"an input is a {self._unkept[0]}, not a plain dense tensor")
        made = {key: snapshot.exact() for key, snapshot in self._snapshots.items()}
        made |= {key: made[base].as_strided(*layout) for key, (base, layout) in self._views.items()}
        with torch.enable_grad():
            for key, (trained, is_leaf) in self._flags.items():
                tensor = self._parameters.get(key, made.get(key))
                assert tensor is not None
                # A GAN freezes and thaws its weights in turn.
                if key not in self._parameters or tensor.requires_grad != trained:
                    tensor = tensor.detach().requires_grad_(trained)
                made[key] = tensor if is_leaf else writable_alias(tensor)
        return [
            made.get(key or 0, other) for key, other in zip(self._keys, self._others, strict=True)
        ]


class Foreseen(NamedTuple):
    """The gradients that a backward pass should give, by their places among the graph's."""

    basis: Basis
    reference: Projections
    rounded: Projections | None  # as eager mode would, if the reference is more precise
    is_small: bool  # whether the exact check of them all would be quick
    # For a closer look: as each other way to round the forward values would.
    others: Sequence[tuple[set[int], Projections]] = ()


@dataclass
class Pass:
    """What the compiled code of one pass received and, while it is checked, what it made."""

    inputs: dict[int, Any]  # by node: a Snapshot, or a value that is still as it was
    tape: Tape
    results: Sequence[Any] = ()
    written: Sequence[Any] = ()  # inputs that count as further results
    foreseen: Foreseen | None = (
        None  # if the pass is screened. It has inputs only for a closer look
    )


@dataclass(eq=False)
class Screening:
    """What the screens of one layer have learnt."""

    joint: Joint
    screen: Screen
    is_waiting: bool = False  # whether the next call is wanted, for the screen's closer look
    is_possible: bool = True
    least_budget: float = 0  # A replay has failed to fit into somewhat less.
    # For `within_room`: of the replay that each look has, and of the others.
    failures: tuple[dict[int, float], ...] = field(default_factory=lambda: ({}, {}))
    since: tuple[int, int] = (0, 0)  # the step and the optimizer's, at which it began to wait
    forward_rounded: set[int] = field(default_factory=set)  # as the compiled code seems to
    sound: list[int] = field(default_factory=list)  # the gradients that have a narrow floor


@dataclass(eq=False)
class Layer:
    """One of the sets of parameters that a graph is called with, and how far its checks are."""

    number: int = -1  # in the pace of a watch, once it has one
    calls: int = 0
    labels: list[Label] | None = None  # as of its latest call that was followed
    astray: bool = False  # whether its latest call could not be followed to a backward pass
    lost: bool = False  # whether a backward pass has run that may have been such a call's
    entered: bool = False  # whether the ledger knows that it gives gradients
    captured: bool = False  # whether its backward pass was checked as part of compiled autograd's
    checks: int = 0  # of its backward pass
    overflows: int = 0  # of those checks
    zeros: set[Label] = field(default_factory=set)  # the gradients that they only saw as 0
    nonzero: set[Label] = field(default_factory=set)
    screening: Screening | None = None


@dataclass(eq=False)
class Call:
    """It hangs on the call's node in the autograd graph, and so dies with that."""

    step: int
    layer: Layer
    due: Collection[str]  # the moments at which it is checked
    watched: bool  # whether it is part of a job that must not notice
    device: torch.device
    optimizer_step: int = 0  # in which it was made; `step` counts the graph's calls
    modes: Callable[[], contextlib.AbstractContextManager[None]] = field(
        default_factory=ambient_modes
    )
    labels: list[Label] = field(default_factory=list)  # of the gradient of each argument
    durable: set[int] = field(default_factory=set)  # the addresses of the parameters' memory
    arguments: KeptArguments | None = None
    tangents: list[Any] = field(default_factory=list)  # of the outputs, if the call may be dumped
    symbols: Symbols = field(default_factory=dict)
    overwritten: dict[int, Any] = field(default_factory=dict)  # inputs as they were before
    sequence_number: int | None = None  # of its node in the autograd graph
    current: Pass | None = None
    passes: int = 0  # backward, that were checked
    # If it is checked only for want of another call: how many checks its layer had by then.
    spare_after: int | None = None

    def release(self) -> None:
        """Hooks on its outputs may keep the call itself alive for long."""
        self.arguments, self.tangents, self.overwritten, self.current = None, [], {}, None
