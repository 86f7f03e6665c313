"""Whether the replicas of a DistributedDataParallel hold the same gradients.

Each rank leaves digests in the store, and reads those of its two neighbours if they are there. Of
two ranks, the later one always finds the other's. So nobody waits, and there is no collective.
"""

import collections
import contextlib
import dataclasses
import functools
import gc
import hashlib
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.native import Entry
from gradsan.core.steps import DriftSigns, Replica
from gradsan.pytorch.checks.facts import Fact, Undecided
from gradsan.pytorch.graph.sites import Line, site_of_line
from gradsan.pytorch.internals.hooks import replicas
from gradsan.pytorch.internals.hooks.groups import has_peers
from gradsan.pytorch.internals.hooks.optimizers import parameters_of
from gradsan.pytorch.program.names import Names, likeness
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.steps import exchange
from gradsan.pytorch.steps.drift import Drift, shard_of
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable

_ELEMENTS, _DIGEST_LENGTH = 1024, 8
_MOST_RANKS = 64  # of a group, which bounds what the store holds
_LOCAL_SGD = re.compile("LocalSGD|ModelAverager|DiLoCo", re.IGNORECASE)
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


@dataclasses.dataclass(eq=False)
class _Model:
    key: str
    replica: Replica = dataclasses.field(default_factory=Replica)
    passed: dict[int, Tensor | None] | None = None  # samples, by the id of each parameter
    is_no_sync: bool = False
    drift: Drift | None = None
    has_averager: bool | None = None  # as of the first difference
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

    @property
    def has_models(self) -> bool:
        return bool(self._models)

    def _find_models(self, leaves: Sequence[Tensor]) -> None:
        if not self._seen.issuperset(map(id, leaves)):
            self._seen.update(map(id, leaves))
            for item in gc.get_objects():
                is_new = issubclass(type(item), replicas.DDP) and item not in self._models
                if is_new and not self._seen.isdisjoint(map(id, item.parameters())):
                    self._models[item] = _Model(_key_of(item))

    def after_pass(self, leaves: Sequence[Tensor], line: Line | None) -> None:
        if not has_peers():
            return
        leaves = [one for one in leaves if isinstance(one, torch.nn.Parameter)]
        self._find_models(leaves)
        reached = set(map(id, leaves))
        for ddp, model in list(self._models.items()):
            own = replicas.reduced_parameters(ddp)
            if not model.is_settled and not reached.isdisjoint(map(id, own)):
                model.is_no_sync = replicas.is_under_no_sync(ddp)
                has_hook = replicas.has_communication_hook(ddp)
                model.replica.on_pass(site_of_line(line), model.is_no_sync, has_hook)
                samples = [] if model.is_no_sync else _samples([one.grad for one in own])
                model.passed = dict(zip(map(id, own), samples, strict=False))

    def forget_passes(self) -> None:
        for model in self._models.values():
            model.passed = None

    def _drifts(self, optimizer: Optimizer) -> list[Drift]:
        drifts = (model.drift for model in self._suspects)
        return [one for one in drifts if one and one.optimizer() is optimizer]

    def before_step(self, optimizer: Optimizer) -> None:
        for drift in self._drifts(optimizer):
            drift.before_step()
            drift.listen()

    def after_step(self, optimizer: Optimizer) -> None:
        for drift in self._drifts(optimizer):
            drift.after_step()

    def compare(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        """Before the update, and after `before_step`."""
        for drift in self._drifts(optimizer):
            drift.stop_listening()  # It would hear the store.
        yield from self._compare(optimizer, step)
        for drift in self._drifts(optimizer):
            drift.listen()

    def _compare(self, optimizer: Optimizer, step: int) -> Iterator[Fact]:
        held = set(map(id, parameters_of(optimizer)))
        wrapped = {id(one) for ddp in self._models for one in ddp.parameters()}
        if wrapped and held & self._seen - wrapped:
            yield Undecided("whether the ranks agree on parameters that no DDP wraps")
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
                yield Undecided("whether the replicas agree, where the optimizer holds copies")
                continue
            self._names.learn(own)
            named = {name: one for one in own if (name := self._names.get(one))}
            if named:
                yield from self._exchange(ddp, model, optimizer, named, step)

    def _exchange(
        self, ddp: Any, model: _Model, optimizer: Optimizer, named: dict[str, Tensor], step: int
    ) -> Iterator[Fact]:
        ranks = dist.get_process_group_ranks(ddp.process_group)[:_MOST_RANKS]
        if (rank := dist.get_rank()) not in ranks:
            return
        key, ours = f"{model.key}/{step}/{next(iter(named))}", _record(model, optimizer, named)
        exchange.publish(key, ours)
        place = ranks.index(rank)
        peers = {ranks[place - 1], ranks[(place + 1) % len(ranks)]} - {rank}
        tensors = {name: likeness(one) for name, one in named.items()}
        model.replica.open(key, step, rank, list(peers), ours, tensors)
        yield from self._read(model)
        trained, signs = [one for one in named.values() if one.grad is not None], DriftSigns()
        if model.drift is None and model.replica.may_drift(bool(trained), signs):
            model.drift = Drift(optimizer, trained or list(named.values()), step, signs)
            self._suspects.append(model)

    def _read(self, model: _Model) -> Iterator[Fact]:
        for index, (key, peer) in enumerate(model.replica.questions()):
            yield from model.replica.answer(index, *exchange.read(key, peer))
            if model.has_averager is None and model.replica.differs():
                model.has_averager = _has_averager()

    def conclude(
        self, steps: int, *, has_ended: bool = False, was_stopped: bool = False
    ) -> Iterator[Fact]:
        """Judges each drift that has been watched for long enough, or until the job's end."""
        if has_ended and self._seen and has_peers():
            with contextlib.suppress(RuntimeError):  # The rank that serves the store may be gone.
                exchange.show_life()
        for model in list(self._suspects):
            assert model.drift is not None
            drift, signs, replica = model.drift, model.drift.signs, model.replica
            drift.stop_listening()
            if replica.is_waiting() and has_peers():
                with contextlib.suppress(RuntimeError):
                    yield from self._read(model)
            signs.has_averager, signs.was_stopped = bool(model.has_averager), was_stopped
            if replica.can_judge(signs, steps - drift.step) or has_ended:
                self._suspects.remove(model)
                model.drift, model.is_settled = None, replica.differs()
                yield from replica.judge(drift.finish() if model.is_settled else signs)


def _has_averager() -> bool:
    """A job can end before its first averaging, so that only a name tells of it."""
    return any(map(_LOCAL_SGD.search, {type(item).__name__ for item in gc.get_objects()}))


def _record(model: _Model, optimizer: Optimizer, named: dict[str, Tensor]) -> Entry:
    """As src/steps/digests.h describes it."""
    assert model.passed is not None
    passed = _digests([model.passed.get(id(one)) for one in named.values()])
    given = _digests(_samples([one.grad for one in named.values()]))
    weights = _digests(_samples(list(named.values())))
    record: Entry = {
        "passed": None if model.is_no_sync else dict(zip(named, passed, strict=True)),
        "given": dict(zip(named, given, strict=True)),
        "weights": [sum(column) for column in zip(*weights, strict=True)],
    }
    if (shard := shard_of(optimizer)) is not None:
        record["shard"] = {name: True for name, one in named.items() if id(one) in shard}
    return record
