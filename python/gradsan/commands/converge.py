"""`gradsan converge`."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gradsan.base.errors import UsageError, describe_failure
from gradsan.commands.scripts.converge import converge as converge_script
from gradsan.core.conclusions import conclude_training
from gradsan.core.inference import Convergence, judge_convergence, needs_control
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.pytorch.converge.batches import MOST_BYTES
from gradsan.pytorch.converge.study import CHECKPOINTS, STEPS, choose_cure, seeds_of
from gradsan.pytorch.converge.training import Training
from gradsan.pytorch.internals.caches import caches_read_only
from gradsan.pytorch.internals.lanes import Lanes, side_by_side
from gradsan.pytorch.program.case import (
    Case,
    blaming_input,
    choose_device,
    describe_users_error,
    load_case,
)
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.session.examine import Examiner
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job

_RANDOM = (
    "The step is random, and compiled code draws other numbers than eager mode. So the perturbed "
    "arm draws others too, and the yardstick includes that noise."
)
_NO_LOSS = (
    "The step returns no scalar loss, so its outputs were fitted to fixed random targets. Return "
    "the real loss for a result that carries over to training."
)
_OVERRULED = (
    "Argument {} requires a gradient and is trained as a weight, so the batches' values for it are "
    "ignored. If it is an input, make the weights torch.nn.Parameters."
)
_UNCONFIRMED = (
    "The {} arm does not count as {}. Eager mode's rounding favours the weights that were trained "
    "with it, and the difference is not confirmed when the loss is computed without rounding."
)
_ALWAYS_ROUNDS = "The step cannot run in float64, so rounding alone may be behind a difference: {}"
_CUT_SHORT = f"Only the first {MOST_BYTES >> 30} GiB of batches were kept, and they were repeated."


@dataclass
class _Arm:
    """`variant` is None for eager mode. `curves` has the held-out losses of each seed, and
    `unrounded` the last of each, computed without rounding."""

    name: str
    variant: Variant | None
    curves: list[list[float]] = field(default_factory=list)
    unrounded: list[float] = field(default_factory=list)
    failure: str | None = None


@contextlib.contextmanager
def _blaming_case(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        details = describe_users_error(error)
        raise UsageError(f"{path} raised when trained without compiling:\n{details}") from None


class _Study:
    """All arms of all seeds. Each seed is finished before the next, so any part of it is fair."""

    def __init__(self, job: Job, case: Case) -> None:
        self._job, self._case = job, case
        self._device = choose_device(job.options["device"])
        self._steps = job.options["steps"] or STEPS
        self._seeds = seeds_of(job.options)
        self._checkpoints = sorted({self._steps * k // CHECKPOINTS for k in range(CHECKPOINTS + 1)})
        self._eager, self._perturbed = _Arm("eager", None), _Arm("perturbed", None)
        self._compiled, self._cured = _Arm("compiled", Variant()), _Arm("cured", None)
        self._arms = [self._eager, self._perturbed, self._compiled, self._cured]
        self._control = _Arm("unrounded", None)
        self._checked: Entry = {}
        self._notes: list[str] = []
        self._one_batch = False

    def check(self) -> None:
        """Finds out whether there is a fault, and what cures it."""
        path = self._case.path
        self._job.progress(f"trying a step of {path}")
        with _blaming_case(path):
            training = Training(self._case, self._device, self._seeds[0], 1)
            training.rehearse()
        with blaming_input(path), Examiner(training.program, path, self._job) as examiner:
            examination = examiner.examine(ledger=Ledger("converge", path))
            self._checked = link_known_faults(examination.report())
            self._publish()
            self._cured.variant, note = choose_cure(examination)
            self._notes += [note, *[_RANDOM] * examiner.reference.is_random]
            self._notes += [] if training.has_own_loss else [_NO_LOSS]

    def train(self) -> None:
        with caches_read_only(), side_by_side(len(self._arms) * len(self._seeds)) as lanes:
            for number, seed in enumerate(self._seeds):
                self._job.progress(f"drawing the batches of seed {number + 1}")
                with _blaming_case(self._case.path):
                    training = Training(self._case, self._device, seed, self._steps)
                self._one_batch |= training.batches.is_one_batch
                self._notes += [_CUT_SHORT] * training.batches.was_cut_short
                self._notes += map(_OVERRULED.format, training.batches.overruled)
                for arm in self._arms:
                    self._attempt(arm, training, lanes)
                if self._compiled.failure:
                    return
                self._train_control(training)
                self._publish()

    def _train_control(self, training: Training) -> None:
        """Shows how much the manner of rounding matters. Float64 is slow, so only where needed."""
        control, number = self._control, len(self._control.curves)
        if any(
            needs_control(self._losses(arm, number), self._eager.unrounded[number])
            for arm in (self._compiled, self._cured)
            if not arm.failure
        ):
            with self._trying_float64():
                self._train(control, training)
            training.restore()
        if len(control.unrounded) == number:
            control.curves[number:], control.unrounded[number:] = [[math.nan]], [math.nan]

    @contextlib.contextmanager
    def _trying_float64(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._control.failure = _ALWAYS_ROUNDS.format(describe_failure(error))

    def _attempt(self, arm: _Arm, training: Training, lanes: Lanes) -> None:
        if arm.variant is None:
            with _blaming_case(self._case.path):
                self._train(arm, training)
        elif not arm.failure:
            try:
                with lanes.using(arm.name), arm.variant.settings():
                    self._train(arm, training)
            except Exception as error:
                arm.failure = f"The {arm.name} arm raised: {describe_failure(error)}"
        training.restore()

    def _train(self, arm: _Arm, training: Training) -> None:
        program, number = training.program, len(arm.curves)
        if number > 0:
            # A case that seeds itself would repeat one run, whose luck would pass for an effect.
            training.perturb(program.seed)
        if arm is self._perturbed:
            training.perturb(program.seed + 1)
        seed_everything(program.seed + (arm is self._perturbed))
        function = program.compiler.wrap(arm.variant) if arm.variant else program.compiler.eager
        arm.curves.append([])
        rounds = arm is not self._control
        for step, loss in training.run(function, self._checkpoints, rounds=rounds):
            arm.curves[-1].append(loss)
            self._publish()
            self._job.progress(
                f"training seed {number + 1} of {len(self._seeds)}, {arm.name}: "
                f"held-out loss {loss:.4g} at step {step} of {self._steps}",
                compiled=arm.variant is not None,
            )
        unrounded = math.nan
        with self._trying_float64():
            unrounded = training.held_out_loss(rounds=False)
        arm.unrounded.append(unrounded)

    def _losses(self, arm: _Arm, seed: int) -> list[float]:
        ends = (one.curves[seed][-1] for one in (self._eager, self._perturbed, arm))
        return [self._eager.curves[seed][0], *ends]

    def _judge(self, arm: _Arm, *, confirm: bool = True) -> Convergence:
        """On the seeds that this arm and the control have finished."""
        arms = (self._eager, self._perturbed, arm, self._control)
        done = range(min(len(one.unrounded) for one in arms))
        if not confirm:
            return judge_convergence([self._losses(arm, seed) for seed in done])
        return judge_convergence(
            [(*self._losses(arm, seed), self._control.curves[seed][-1]) for seed in done],
            [(self._eager.curves[seed][0], *(a.unrounded[seed] for a in arms)) for seed in done],
        )

    def _doubts(self) -> Iterator[str | None]:
        """What a reader of an arm's effect should know about rounding."""
        for arm in (self._compiled, self._cured):
            apparent = self._judge(arm, confirm=False).verdict
            if apparent in ("worse", "better"):
                stands = self._judge(arm).verdict == apparent
                yield self._control.failure if stands else _UNCONFIRMED.format(arm.name, apparent)

    def _entry(self, arm: _Arm) -> Entry:
        entry: Entry = {"name": arm.name, "losses": arm.curves}
        if arm in (self._compiled, self._cured):
            verdict, effect, interval, _ = self._judge(arm)
            entry |= {"verdict": verdict, "effect": effect, "interval": interval}
        return entry

    def report(self) -> Entry:
        convergence = self._judge(self._compiled)._asdict() | {
            "one_batch": self._one_batch,
            "steps": self._checkpoints,
            "arms": [self._entry(arm) for arm in self._arms],
        }
        notes = [*(self._checked.get("notes") or ()), *self._notes, self._cured.failure]
        notes += self._doubts()
        report = self._checked | {
            "convergence": convergence,
            "notes": [*filter(None, dict.fromkeys(notes))],
        }
        return conclude_training(report, self._compiled.failure)

    def _publish(self) -> None:
        self._job.publish(self.report())


def main(job: Job) -> dict[str, Any]:
    if job.options.get("script"):
        return converge_script(job)
    job.progress(f"loading {job.options['case']}")
    study = _Study(job, load_case(job.options["case"]))
    study.check()
    study.train()
    return study.report()
