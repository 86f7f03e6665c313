"""`gradsan converge --script`: each arm is the script itself, with its data and its optimizer."""

import dataclasses
import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from gradsan.base.errors import UsageError
from gradsan.commands.scripts.patient import ScriptPatient
from gradsan.core.conclusions import conclude_training, cut_short
from gradsan.core.inference import Convergence, judge_convergence
from gradsan.core.native import Entry
from gradsan.pytorch.converge.study import CHECKPOINTS, STEPS, choose_cure, seeds_of
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job
from gradsan.worker.launches import STEPS as CHECKED_STEPS
from gradsan.worker.launches import Launch, Script
from gradsan.worker.twin_runs import TwinRuns

_EAGER_SHARE = 20  # one step in so many, at the end, is eager in every arm
_ENDED = "The script ends after {} steps, so that is all that was trained."
_ENDED_EARLY = (
    "With no seed did every arm take {} steps, so training could not be compared. Lower --steps."
)
_RANDOM = (
    "Compiled code draws other random numbers than eager mode. So the perturbed arm draws others "
    "too, and the yardstick includes that noise."
)


@dataclass
class _Arm:
    """`changes` are to the plan of each launch. `losses` has each seed's loss at each step."""

    name: str
    changes: dict[str, Any]
    losses: list[list[float]] = field(default_factory=list)
    failure: str | None = None


def _losses_of(launch: Launch) -> list[float]:
    """The sum of what each step differentiates, averaged over the processes."""
    processes = launch.events("loss")
    losses = [0.0] * (launch.most("steps") if processes else 0)
    for event in (event for events in processes for event in events if event["step"] < len(losses)):
        loss = math.nan if event["loss"] is None else event["loss"]
        losses[event["step"]] += loss / len(processes)
    return losses


def _other_draws(ours: Launch, theirs: Launch) -> tuple[int, ...]:
    """The generators that are in another state after the first forward pass."""
    firsts = (sorted(one[0]["draws"] for one in side.events("loss")) for side in (ours, theirs))
    words = zip(*(next(iter(draws), "").split() for draws in firsts), strict=False)
    return tuple(place for place, (a, b) in enumerate(words) if a != b)


class _Study:
    """All arms of all seeds. Each seed is finished before the next, so any part of it is fair."""

    def __init__(self, job: Job) -> None:
        self._job, self._script = job, Script(job)
        self._steps: int = job.options["steps"] or STEPS
        self._script.plan = dataclasses.replace(
            self._script.plan, steps=min(self._steps, CHECKED_STEPS)
        )
        self._runs = TwinRuns(self._script, "converge")
        self._eager, self._perturbed = (
            _Arm(name, {"eager": True}) for name in ("eager", "perturbed")
        )
        self._compiled, self._cured = _Arm("compiled", {}), _Arm("cured", {"eager": True})
        self._arms = [self._eager, self._perturbed, self._compiled, self._cured]
        self.checked: Entry = {}
        self._notes: list[str] = []
        self._redraws: tuple[int, ...] = ()

    def check(self) -> bool:
        """Finds out whether there is a fault, and what cures it. False if nothing trains."""
        self.checked = link_known_faults(self._runs.check(self._job, suspects=True))
        self.checked["notes"] = [n for n in self.checked.get("notes", ()) if "(--steps)" not in n]
        self._job.publish(self.checked)
        if (
            self._runs.first is None
            or self._runs.first.failure
            or not self._runs.first.most("graphs")
        ):
            return False
        variant, note = choose_cure(ScriptPatient(self._runs, self.checked))
        self._notes.append(note)
        if variant is not None:
            self._cured.changes = {"change": dataclasses.asdict(variant)}
        return True

    @property
    def _own_steps(self) -> int:
        return self._steps - max(self._steps // _EAGER_SHARE, 1)

    @property
    def _checkpoints(self) -> list[int]:
        return sorted({self._own_steps * k // CHECKPOINTS for k in range(CHECKPOINTS + 1)})

    def train(self) -> None:
        seeds = seeds_of(self._job.options)
        for number, seed in enumerate(seeds):
            doing = f"training seed {number + 1} of {len(seeds)}"
            # A script that seeds itself would repeat one run, whose luck would pass for an effect.
            plan = {"seed": seed, "shift": seed, "moves": (seed,) * bool(number)}
            eager = self._train(self._eager, doing, plan)
            if number == 0:
                self._settle_steps()
            compiled = self._train(self._compiled, doing, plan)
            if number == 0 and eager and compiled:
                self._redraws = _other_draws(eager, compiled)
                self._notes += [_RANDOM] * bool(self._redraws)
            moved = {"moves": (*(seed,) * bool(number), seed + 1), "redraws": self._redraws}
            self._train(self._perturbed, doing, plan | moved)
            self._train(self._cured, doing, plan)
            if self._failure:
                return
        if not self._whole_runs(self._compiled):
            self._compiled.failure = _ENDED_EARLY.format(self._steps)

    @property
    def _failure(self) -> str | None:
        """Without either arm, the compiled one cannot be judged."""
        return self._compiled.failure or self._perturbed.failure

    def _settle_steps(self) -> None:
        taken = len(self._eager.losses[0])
        if taken < 2:
            raise UsageError(
                f"{self._script.path} has no training to compare: that takes two steps or more, "
                "each with a backward pass from a scalar loss."
            )
        if taken < self._steps:
            self._steps = taken
            self._notes.append(_ENDED.format(taken))

    def _train(self, arm: _Arm, doing: str, plan: Entry) -> Launch | None:
        if arm.failure:
            return None
        launch = self._script.launch(
            f"{doing}, {arm.name}",
            records="losses",
            steps=self._steps,
            eager_from=self._own_steps,
            epsilon=self._runs.precision()["epsilon"],
            overlay=arm.name,
            **plan | arm.changes,
        )
        if launch.failure and arm is self._eager:
            raise launch.refusal(self._script.path)
        if launch.failure:
            arm.failure = (
                f"In the {arm.name} arm, the script {launch.failure}: {launch.last_line()}"
            )
        else:
            arm.losses.append(_losses_of(launch))
        self._job.publish(self.report())
        return launch

    def _curve(self, losses: list[float]) -> list[float]:
        """The first step's loss, and then the mean since each checkpoint before."""
        pairs = zip(self._checkpoints, self._checkpoints[1:], strict=False)
        return [*losses[:1], *(statistics.fmean(losses[a:b]) for a, b in pairs if b <= len(losses))]

    def _whole_runs(self, arm: _Arm) -> list[tuple[list[float], ...]]:
        """The losses of the eager, the perturbed and that arm, for each seed that all finished."""
        seeds = zip(self._eager.losses, self._perturbed.losses, arm.losses, strict=False)
        return [runs for runs in seeds if all(len(one) >= self._steps for one in runs)]

    def _judge(self, arm: _Arm) -> Convergence:
        """Each function's rounding favours the weights that it has trained. So a difference must
        show in the arm's own loss, and also in the last steps, which are eager mode's."""
        whole, last = self._whole_runs(arm), slice(self._own_steps, self._steps)
        return judge_convergence(
            [(runs[0][0], *(self._curve(one)[-1] for one in runs)) for runs in whole],
            [(runs[0][0], *(statistics.fmean(one[last]) for one in runs)) for runs in whole],
        )

    def _entry(self, arm: _Arm) -> Entry:
        entry: Entry = {"name": arm.name, "losses": [*map(self._curve, arm.losses)]}
        if arm in (self._compiled, self._cured):
            verdict, effect, interval, _ = self._judge(arm)
            entry |= {"verdict": verdict, "effect": effect, "interval": interval}
        return entry

    def report(self) -> Entry:
        convergence = self._judge(self._compiled)._asdict() | {
            "loss": "training",
            "one_batch": False,
            "steps": self._checkpoints,
            "arms": [self._entry(arm) for arm in self._arms],
        }
        notes = [*self.checked["notes"], *self._notes, self._cured.failure]
        report = self.checked | {"convergence": convergence, "notes": [*filter(None, notes)]}
        report = conclude_training(report, None)
        return cut_short(report, self._failure) if self._failure else report


def converge(job: Job) -> Entry:
    study = _Study(job)
    if not study.check():
        return study.checked
    study.train()
    return study.report()
