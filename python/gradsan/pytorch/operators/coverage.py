"""What one backward pass has shown of its parameters."""

from collections.abc import Callable, Iterable, Iterator

from gradsan.core.judge import Comparison, CoverageStatus, Label
from gradsan.core.stats import Stats, dtype_code
from gradsan.pytorch.checks.facts import Behind, Coverage, Fact, Judged, NotJudged
from gradsan.pytorch.internals.tensors import shard_of
from gradsan.pytorch.operators.judging import Judging
from gradsan.pytorch.operators.links import Case, Links
from gradsan.pytorch.tensors.copies import coarsest


def labels_of(names: Iterable[str]) -> list[Label]:
    return [Label(name, "gradient") for name in names]


def _behind(case: Case, names: Iterable[str], trusts: Callable[[str], bool]) -> Behind:
    reason = None if case.is_kernel else case.obstacle
    return Behind(case.name, labels_of(names), reason, trusts(case.name))


class Splits:
    """A pass may end at a detached activation, and a later one go on from its gradient. So a kernel
    on the way to an input counts for those parameters of the next passes that its own has not."""

    def __init__(self) -> None:
        self._kernels: dict[str, tuple[Case, set[str], int]] = {}  # with the latest step

    def add(self, case: Case, names: Iterable[str], step: int) -> None:
        own = self._kernels[case.name][1] if case.name in self._kernels else set()
        self._kernels[case.name] = case, own.union(names), step

    def beyond(self, names: Iterable[str], step: int) -> list[tuple[Case, list[str]]]:
        recent = (one for one in self._kernels.values() if step <= one[2] + 1)
        return [(case, [one for one in names if one not in own]) for case, own, _ in recent]


class PassCoverage:
    """`names` are those of the leaves that count, by their places."""

    def __init__(self, links: Links, judging: Judging, names: dict[int, str]) -> None:
        self._links, self._judging, self._names, self._worst = links, judging, names, links.worst()
        self._cases = {one for one in links.cases if one is not None}
        self.statuses: dict[str, int] = {}
        for place, name in names.items():
            status, gradient = self._worst[place].status, links.leaves[place].grad
            if judging.has_met_overflow and gradient is not None:
                is_finite = shard_of(gradient).to_dense().isfinite().all()
                status = status if is_finite else max(status, CoverageStatus.OVERFLOW)
            self.statuses[name] = max(status, self.statuses.get(name, status))

    def having(self, status: int) -> list[str]:
        return [name for name, one in self.statuses.items() if one == status]

    def facts(self, step: int, trusts: Callable[[str], bool], splits: Splits) -> Iterator[Fact]:
        """There are none if all of the pass is compiled."""
        names, opaque = self._names, set[int]()
        for status in set(self.statuses.values()) if self._cases else ():
            yield NotJudged(labels_of(self.having(status)), CoverageStatus(status))
        for case, beyond in splits.beyond(names.values(), step):
            yield _behind(case, beyond, trusts)
        for case, places in self._links.behind():
            yield _behind(case, (names[place] for place in places if place in names), trusts)
            if not names.keys() >= set(places):
                splits.add(case, names.values(), step)
            opaque.update(places if case.obstacle or case.status != CoverageStatus.JUDGED else ())
        if self._judging.has_judged:
            judged = (k for k in names if self.statuses[names[k]] == CoverageStatus.JUDGED)
            yield Judged(self._figures([k for k in judged if k not in opaque]), step, lenient=True)
            yield Coverage(True)

    def _figures(self, places: list[int]) -> Comparison:
        """Each parameter gets those of the worst operator on its way."""
        comparison = Comparison(dtype_code(coarsest(one.precision for one in self._cases)))
        for place in places:
            if (link := self._worst[place]).error >= 0:
                leaf = self._links.leaves[place]
                index = comparison.add(
                    Label(self._names[place], "gradient"), leaf.dtype, leaf.shape
                )
                comparison.offer(index, Stats(1, norm=1, reference_norm=1, distance=link.error))
                comparison.widen(index, Stats(1, distance=link.floor))
        return comparison
