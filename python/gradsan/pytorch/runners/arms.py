"""Trains the arms of `converge` on a case, as src/experiment/converge.c asks for them."""

import contextlib
from collections.abc import Iterator
from typing import Any

from gradsan.base.errors import UsageError, describe_failure
from gradsan.core.native import Entry
from gradsan.pytorch.internals.caches import caches_read_only
from gradsan.pytorch.internals.graph_caches import GraphCaches, side_by_side
from gradsan.pytorch.program.case import Case, describe_users_error
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.generators import seed_everything
from gradsan.pytorch.runners.batches import MOST_BYTES
from gradsan.pytorch.runners.case import CaseRunner
from gradsan.pytorch.runners.training import Training
from gradsan.pytorch.session.case_check import CheckedCase

_RANDOM = (
    "The step is random, and compiled code draws other numbers than eager mode. So the figure "
    "for rounding alone includes the effect of other random numbers."
)
_NO_LOSS = (
    "The step returns no scalar loss, so its outputs were fitted to fixed random targets. Return "
    "the real loss for a result that carries over to training."
)
_OVERRULED = (
    "Argument {} requires a gradient and is trained as a weight, so the batches' values for it are "
    "ignored. If it is an input, make the weights torch.nn.Parameters."
)
_CUT_SHORT = f"Only the first {MOST_BYTES >> 30} GiB of batches were kept, and they were repeated."


@contextlib.contextmanager
def blaming_case(path: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        details = describe_users_error(error)
        raise UsageError(f"{path} raised when trained without compiling:\n{details}") from None


class TrainingRunner(CaseRunner):
    """`stack` holds the checker, which gives way to what training needs once that begins."""

    _training: Training
    _lanes: GraphCaches

    def __init__(
        self, checked: CheckedCase, case: Case, device: str, stack: contextlib.ExitStack
    ) -> None:
        super().__init__(checked)
        self._case, self._device, self._stack = case, device, stack

    def _begin_seed(self, plan: Entry) -> None:
        if plan["is_first_seed"]:
            self._stack.close()
            self._stack.enter_context(caches_read_only())
            self._lanes = self._stack.enter_context(side_by_side(plan["trainings"]))
        self._checker.observer.progress(f"{plan['doing']}: drawing the batches")
        self._training = Training(self._case, self._device, plan["seed"], plan["checkpoints"][-1])

    def train(self, change: Entry | None, **plan: Any) -> Entry:
        """`plan` has the fields of a gs_training_plan, and the steps of its `checkpoints`."""
        if plan["is_reference"]:
            with blaming_case(self._case.path):
                self._begin_seed(plan)
                return self._train(None, plan)
        try:
            if change is None:
                return self._train(None, plan)
            with self._lanes.using(plan["arm"]), Variant(**change).settings():
                return self._train(Variant(**change), plan)
        except Exception as error:
            return {"float64_error" if plan["is_unrounded"] else "error": describe_failure(error)}

    def _train(self, variant: Variant | None, plan: Entry) -> Entry:
        training, program, curve = self._training, self._training.program, []
        training.restore()
        if not plan["is_first_seed"]:
            training.perturb(program.seed)
        if plan["is_perturbed"]:
            training.perturb(program.seed + 1)
        seed_everything(program.seed + plan["is_perturbed"])
        function = program.compiler.wrap(variant) if variant else program.compiler.eager
        for step, loss in training.run(
            function, plan["checkpoints"], rounds=not plan["is_unrounded"]
        ):
            curve.append(loss)
            self._checker.observer.progress(
                f"{plan['doing']}: held-out loss {loss:.4g} at step {step} of {training.steps}",
                compiled=variant is not None,
            )
        result = {
            "curve": curve,
            "is_one_batch": training.batches.is_one_batch,
            "notes": self._notes(),
        }
        try:
            return result | {"unrounded_loss": training.held_out_loss(rounds=False)}
        except Exception as error:
            return result | {"float64_error": describe_failure(error)}

    def _notes(self) -> list[str]:
        training = self._training
        return [
            *[_RANDOM] * self._checker.reference.is_random,
            *[_NO_LOSS] * (not training.has_own_loss),
            *[_CUT_SHORT] * training.batches.was_cut_short,
            *map(_OVERRULED.format, training.batches.overruled),
        ]
