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
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from gradsan.core.judge import Trial
from gradsan.core.native import Entry
from gradsan.core.stats import Stats, dtype_code
from gradsan.core.steps import DriftOutcome, compare_replicas, drift_patience, judge_drift
from gradsan.pytorch.checks.facts import Fact, Judged, StepSeen
from gradsan.pytorch.internals.taps import replicas
from gradsan.pytorch.internals.taps.optimizers import parameters_of
from gradsan.pytorch.program.names import Names
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.steps import exchange
from gradsan.pytorch.steps.drift import Drift, shard_of
from gradsan.pytorch.steps.findings import Line, cause_at, label_of, likeness
from gradsan.pytorch.tensors.sketch import sample
from gradsan.pytorch.tensors.stats import comparable

_ELEMENTS, _DIGEST_LENGTH = 1024, 8
_MOST_EARLY = 8
_MOST_RANKS = 64  # of a group, which bounds what the store holds
_LOCAL_SGD = re.compile("LocalSGD|ModelAverager|DiLoCo", re.IGNORECASE)
_MESSAGE = "Ranks {} and {} give their optimizers different gradients, so {}. "
_DRIFT, _SHARDS = (
    "the replicas drift apart",
    "each shard of the weights learns from one rank's data",
)
_HOOK = " If it is the communication hook that leaves them different, average the weights."
_UNDECIDED = {
    DriftOutcome.MAY_BE_AVERAGED: "whether replicas whose gradients differ are being averaged",
    DriftOutcome.CUT_SHORT: "whether replicas whose gradients differ would have been averaged",
}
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


class _Comparison(NamedTuple):
    """Of this rank's digests at one step with a neighbour's."""

    key: str
    step: int
    peer: int
    ours: Entry
    named: dict[str, Tensor]
    has_moved: bool  # whether this rank's weights have changed since its previous digests


@dataclasses.dataclass
class _Model:
    key: str
    passed: dict[int, Tensor | None] | None = None  # samples, by the id of each parameter
    is_no_sync: bool = False
    has_hook: bool = False
    # The latest digest of each optimizer's weights, by the name of the first.
    weights: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    line: Line | None = None
    # The drift is watched from when it may begin: a rank that is ahead sees no other.
    drift: Drift | None = None
    judged: Judged | None = None
    has_averager: bool = False
    is_sharded: bool = False  # of the gradients in `judged`, this rank alone uses some
    waiting: list[_Comparison] = dataclasses.field(default_factory=list)
    # Those for which the peer had not come so far. Where a drift began tells what it is.
    early: list[_Comparison] = dataclasses.field(default_factory=list)
    met_again: bool = False
    is_settled: bool = False


class Replicas:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._seen: set[int] = set()
        self._models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()
        self._suspects: list[_Model] = []  # which outlive their models
        exchange.join_early()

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
        if not exchange.has_peers():
            return
        exchange.join_early()
        leaves = [one for one in leaves if isinstance(one, torch.nn.Parameter)]
        self._find_models(leaves)
        reached = set(map(id, leaves))
        for ddp, model in list(self._models.items()):
            own = replicas.reduced_parameters(ddp)
            if not model.is_settled and not reached.isdisjoint(map(id, own)):
                model.is_no_sync, model.line = replicas.is_under_no_sync(ddp), line
                model.has_hook = replicas.has_communication_hook(ddp)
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
            if named:
                yield from self._exchange(ddp, model, optimizer, named, step)

    def _exchange(
        self, ddp: Any, model: _Model, optimizer: Optimizer, named: dict[str, Tensor], step: int
    ) -> Iterator[Fact]:
        ranks = dist.get_process_group_ranks(ddp.process_group)[:_MOST_RANKS]
        if (rank := dist.get_rank()) not in ranks:
            return
        first = next(iter(named))
        key, ours = f"{model.key}/{step}/{first}", _record(model, optimizer, named)
        exchange.publish(key, ours)
        place = ranks.index(rank)
        peers = {ranks[place - 1], ranks[(place + 1) % len(ranks)]} - {rank}
        has_moved = ours["weights"] != model.weights.get(first)
        model.weights[first] = ours["weights"]
        model.waiting += [_Comparison(key, step, peer, ours, named, has_moved) for peer in peers]
        yield from self._read(model)
        trained = [one for one in named.values() if one.grad is not None]
        may_drift = model.judged or model.waiting or (model.is_no_sync and trained)
        if may_drift and model.drift is None:
            model.drift = Drift(optimizer, trained or list(named.values()), step)
            model.drift.signs.may_be_local |= model.is_no_sync or model.has_hook
            self._suspects.append(model)

    def _read(self, model: _Model) -> Iterator[Fact]:
        """A comparison goes on waiting only for digests that may be an earlier attempt's."""
        waiting = sorted([*model.early[-_MOST_EARLY:], *model.waiting], key=lambda one: one.step)
        model.early, model.waiting = [], []
        for one in waiting:
            theirs, is_current = exchange.read(one.key, one.peer)
            if theirs is not None and is_current:
                yield from self._weigh(model, one, compare_replicas(one.ours, theirs))
            else:
                (model.early if theirs is None else model.waiting).append(one)

    def _weigh(self, model: _Model, compared: _Comparison, result: Entry) -> Iterator[Fact]:
        if not result["aligned"]:
            yield StepSeen("whether ranks that may be at different steps agree")
        # Under a learning rate of 0, equal weights prove neither the same step nor an averaging.
        if not compared.has_moved:
            return
        if model.judged is None:
            if result["differing"]:
                model.judged = _finding(model, compared, result)
                model.is_sharded, model.has_averager = result["sharded"], _has_averager()
        elif compared.step > model.judged.step:
            is_same_pair = compared.peer in (model.judged.cause or {})["ranks"]
            model.met_again |= is_same_pair and result["same_weights"]

    def conclude(
        self, steps: int, *, has_ended: bool = False, was_stopped: bool = False
    ) -> Iterator[Fact]:
        """Judges each drift that has been watched for long enough, or until the job's end."""
        if has_ended and self._seen and exchange.has_peers():
            with contextlib.suppress(RuntimeError):  # The rank that serves the store may be gone.
                exchange.show_life()
        for model in list(self._suspects):
            assert model.drift is not None
            drift, signs = model.drift, model.drift.signs
            drift.stop_listening()
            if model.waiting and exchange.has_peers():
                with contextlib.suppress(RuntimeError):
                    yield from self._read(model)
            signs.is_sharded, signs.was_stopped = model.is_sharded, was_stopped
            signs.has_averager, signs.met_again = model.has_averager, model.met_again
            is_cleared = not (model.judged or model.waiting or model.is_no_sync)
            if has_ended or is_cleared or steps - drift.step >= drift_patience(signs):
                yield from self._close(model, drift)

    def _close(self, model: _Model, drift: Drift) -> Iterator[Fact]:
        judged, was_waiting = model.judged, bool(model.waiting)
        self._suspects.remove(model)
        model.drift, model.judged, model.waiting = None, None, []
        if judged is None:
            if was_waiting:
                yield StepSeen("whether a neighbour's digests are of this attempt of the job")
            return
        model.is_settled = True
        outcome = DriftOutcome(judge_drift(drift.finish()))
        if outcome == DriftOutcome.FAULT:
            yield judged
        elif outcome in _UNDECIDED:
            yield StepSeen(_UNDECIDED[outcome])


def _has_averager() -> bool:
    """A job can end before its first averaging, so that only a name tells of it."""
    return any(map(_LOCAL_SGD.search, {type(item).__name__ for item in gc.get_objects()}))


def _record(model: _Model, optimizer: Optimizer, named: dict[str, Tensor]) -> Entry:
    """As src/judge/replicas.h describes it."""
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


def _finding(model: _Model, compared: _Comparison, result: Entry) -> Judged:
    trial = Trial(dtype_code(torch.float32))
    for name, (norm, distance) in result["differing"].items():
        stats = Stats(count=1, norm=norm, reference_norm=norm, distance=distance)
        trial.offer(trial.add(label_of(name), *likeness(compared.named[name])), stats)
    ranks = sorted((compared.peer, dist.get_rank()))
    message = _MESSAGE.format(*ranks, _SHARDS if result["sharded"] else _DRIFT)
    message += _NO_SYNC if model.is_no_sync else _BYPASS + _HOOK * model.has_hook
    cause = cause_at(model.line, "unsynced-replicas", message) | {"ranks": ranks}
    return Judged(trial, compared.step, cause, against="the mean of both ranks' gradients")
