"""Whether the replicas of a DistributedDataParallel hold the same gradients.

Each rank leaves digests in the store, and reads those of its two neighbours if they are there. Of
two ranks, the later one always finds the other's. So nobody waits, and there is no collective.
"""

import collections
import dataclasses
import functools
import gc
import hashlib
import json
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.judge import Trial
from gradsan.core.native import Entry, encode_json
from gradsan.core.stats import Stats, dtype_code
from gradsan.core.steps import PATIENCE_STEPS, compare_replicas
from gradsan.pytorch.checks.facts import Fact, Judged, StepSeen
from gradsan.pytorch.internals.taps import replicas
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.steps.findings import Line, cause_at, label_of, likeness
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable

_ELEMENTS, _DIGEST_LENGTH = 1024, 8
_MOST_RANKS = 64  # of a group, which bounds what the store holds
_BYPASS_PATIENCE_STEPS = 64
_LOCAL_SGD = re.compile("LocalSGD|ModelAverager|DiLoCo", re.IGNORECASE)
_MESSAGE = (
    "Ranks {} and {} give their optimizers different gradients, so the replicas drift apart. "
)
_NO_SYNC = "The last backward pass of each step must run outside no_sync, and its forward pass too."
_BYPASS = (
    "Call the DistributedDataParallel itself and not its .module, leave no_sync before the last "
    "forward pass, and wrap the model only once each trained parameter requires a gradient."
)
# How many models of each kind this process has met, and how many watches have met each.
_kinds: collections.Counter[str] = collections.Counter()
_met: "weakref.WeakKeyDictionary[Any, tuple[str, int]]" = weakref.WeakKeyDictionary()


def _key_of(ddp: Any) -> str:
    """The same on each rank of its group."""
    if ddp not in _met:
        ranks = dist.get_process_group_ranks(ddp.process_group)
        layout = [(name, tuple(one.shape)) for name, one in ddp.module.named_parameters()]
        kind = hashlib.sha256(repr((ranks, layout)).encode()).hexdigest()[:16]
        _kinds[kind] += 1
        _met[ddp] = (f"{kind}/{_kinds[kind]}", 0)
    _met[ddp] = (_met[ddp][0], _met[ddp][1] + 1)
    return "{}/{}".format(*_met[ddp])


@functools.cache
def _signs() -> Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    shape = (_ELEMENTS, _DIGEST_LENGTH)
    return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")


def _samples(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    local = [None if one is None else dense(one) for one in tensors]
    return [
        sample(one, _ELEMENTS)
        if one is not None and comparable(one) and one.is_floating_point()
        else None
        for one in local
    ]


def _digests(samples: Sequence[Tensor | None]) -> list[list[float]]:
    rows = torch.zeros((len(samples), _ELEMENTS), dtype=torch.float64, device="cpu")
    for row, one in zip(rows, samples, strict=True):
        if one is not None:
            row[: len(one)] = one
    return list((rows @ _signs()).tolist())


@dataclasses.dataclass
class _Suspicion:
    """It is dropped if the script changes the weights between two steps, as averaging them does.
    Under no_sync it begins before it is `judged`, as a rank that is ahead sees no other."""

    step: int
    is_no_sync: bool
    optimizer: "weakref.ref[Optimizer]"
    weight: Tensor
    judged: Judged | None = None
    after_step: Tensor | None = None
    was_changed: Tensor | bool = False

    def before_step(self) -> None:
        if self.after_step is not None:
            now = sample(dense(self.weight), _ELEMENTS).to(self.after_step.device)
            self.was_changed = (now != self.after_step).any() | self.was_changed
            self.after_step = None


@dataclasses.dataclass
class _Model:
    key: str
    passed: dict[int, Tensor | None] | None = None  # samples, by the id of each parameter
    is_no_sync: bool = False
    line: Line | None = None
    suspicion: _Suspicion | None = None
    is_settled: bool = False


class Replicas:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._seen: set[int] = set()
        self._models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()
        self._suspects: list[_Model] = []  # which outlive their models

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def _find_models(self, leaves: Sequence[Tensor]) -> None:
        if not self._seen.issuperset(map(id, leaves)):
            self._seen.update(map(id, leaves))
            for item in gc.get_objects():
                is_new = issubclass(type(item), replicas.DDP) and item not in self._models
                if is_new and not self._seen.isdisjoint(map(id, item.parameters())):
                    self._models[item] = _Model(_key_of(item))

    def after_pass(self, leaves: Sequence[Tensor], line: Line | None) -> None:
        if not (dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1):
            return
        leaves = [one for one in leaves if isinstance(one, torch.nn.Parameter)]
        self._find_models(leaves)
        reached = set(map(id, leaves))
        for ddp, model in list(self._models.items()):
            own = replicas.reduced_parameters(ddp)
            if not model.is_settled and not reached.isdisjoint(map(id, own)):
                model.is_no_sync, model.line = replicas.is_under_no_sync(ddp), line
                samples = [] if model.is_no_sync else _samples([one.grad for one in own])
                model.passed = dict(zip(map(id, own), samples, strict=False))

    def forget_passes(self) -> None:
        for model in self._models.values():
            model.passed = None

    def before_step(self, optimizer: Optimizer) -> None:
        for model in self._suspects:
            if model.suspicion and model.suspicion.optimizer() is optimizer:
                model.suspicion.before_step()

    def after_step(self, optimizer: Optimizer) -> None:
        for model in self._suspects:
            if model.suspicion and model.suspicion.optimizer() is optimizer:
                model.suspicion.after_step = sample(dense(model.suspicion.weight), _ELEMENTS)

    def compare(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        held = set(map(id, parameters_of(optimizer)))
        wrapped = {id(one) for ddp in self._models for one in ddp.parameters()}
        if wrapped and held & self._seen - wrapped:
            yield StepSeen("whether the ranks agree on parameters that no DDP wraps")
        for ddp, model in (
            list(self._models.items()) if self._models and dist.is_initialized() else ()
        ):
            own = [
                one
                for one in replicas.reduced_parameters(ddp)
                if id(one) in held and one.requires_grad
            ]
            if model.passed is None or model.is_settled:
                continue
            if not own:
                yield StepSeen("whether the replicas agree, where the optimizer holds copies")
                continue
            self._names.learn(own)
            named = {name: one for one in own if (name := self._names.get(one))}
            trained = [one for one in named.values() if one.grad is not None]
            if model.is_no_sync and trained:
                self._suspect(model, optimizer, trained, step)
            for peer, result in self._exchange(ddp, model, named, step) if named else ():
                yield from self._weigh(ddp, model, optimizer, named, step, peer, result)

    def _suspect(
        self, model: _Model, optimizer: Optimizer, weights: Sequence[Tensor], step: int
    ) -> _Suspicion:
        if model.suspicion is None:
            weight = min(weights, key=Tensor.numel)
            model.suspicion = _Suspicion(step, model.is_no_sync, weakref.ref(optimizer), weight)
            self._suspects.append(model)
        return model.suspicion

    def _exchange(
        self, ddp: Any, model: _Model, named: dict[str, Tensor], step: int
    ) -> Iterator[tuple[int, Entry]]:
        ranks = dist.get_process_group_ranks(ddp.process_group)[:_MOST_RANKS]
        if (rank := dist.get_rank()) not in ranks or model.passed is None:
            return
        passed = _digests([model.passed.get(id(one)) for one in named.values()])
        weights = _digests(_samples(list(named.values())))
        ours = {
            "passed": None if model.is_no_sync else dict(zip(named, passed, strict=True)),
            "given": dict(
                zip(named, _digests(_samples([one.grad for one in named.values()])), strict=True)
            ),
            "weights": [sum(column) for column in zip(*weights, strict=True)],
        }
        store, key = replicas.shared_store(), f"{model.key}/{step}/{next(iter(named))}"
        store.set(f"{key}/{rank}", encode_json(ours))
        place = ranks.index(rank)
        for peer in {ranks[place - 1], ranks[(place + 1) % len(ranks)]} - {rank}:
            if store.check([f"{key}/{peer}"]):
                yield peer, compare_replicas(ours, json.loads(store.get(f"{key}/{peer}")))

    def _weigh(
        self,
        ddp: Any,
        model: _Model,
        optimizer: Optimizer,
        named: dict[str, Tensor],
        step: int,
        peer: int,
        result: Entry,
    ) -> Iterator[Fact]:
        if not result["aligned"]:
            yield StepSeen("whether ranks that may be at different steps agree")
        if model.suspicion and model.suspicion.judged:
            if result["same_weights"] and step > model.suspicion.judged.step:
                model.suspicion.was_changed = True
            return
        if not result["differing"]:
            return
        # Another optimizer may exchange its updates by itself.
        is_plain = type(optimizer).step.__module__.startswith("torch.optim.")
        kinds = {type(item).__name__ for item in gc.get_objects()}
        if (
            replicas.has_communication_hook(ddp)
            or not is_plain
            or any(map(_LOCAL_SGD.search, kinds))
        ):
            model.is_settled = True
            yield StepSeen("whether the replicas' gradients are meant to differ")
            return
        trial = Trial(dtype_code(torch.float32))
        for name, (norm, distance) in result["differing"].items():
            stats = Stats(count=1, norm=norm, reference_norm=norm, distance=distance)
            trial.offer(trial.add(label_of(name), *likeness(named[name])), stats)
        ranks = sorted((peer, dist.get_rank()))
        message = _MESSAGE.format(*ranks) + (_NO_SYNC if model.is_no_sync else _BYPASS)
        cause = cause_at(model.line, "unsynced-replicas", message) | {"ranks": ranks}
        judged = Judged(trial, step, cause, against="the mean of both ranks' gradients")
        weights = [named[name] for name in result["differing"]]
        self._suspect(model, optimizer, weights, step).judged = judged

    def conclude(
        self, steps: int, *, has_ended: bool = False, was_stopped: bool = False
    ) -> Iterator[Fact]:
        """Gives the suspicions that have stood for long enough, or until the job's end."""
        for model in list(self._suspects):
            assert model.suspicion is not None
            suspicion = model.suspicion
            patience = PATIENCE_STEPS if suspicion.is_no_sync else _BYPASS_PATIENCE_STEPS
            if not has_ended and steps - suspicion.step < patience:
                continue
            suspicion.before_step()
            self._suspects.remove(model)
            model.suspicion = None
            if suspicion.judged is None:
                continue
            model.is_settled = True
            if bool(suspicion.was_changed):
                yield StepSeen("whether weights that change between steps are being averaged")
            elif was_stopped and suspicion.is_no_sync:
                yield StepSeen(
                    "whether replicas that stayed under no_sync would have been averaged"
                )
            else:
                yield suspicion.judged
