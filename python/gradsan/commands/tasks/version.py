"""Makes one row of `versions`, in the interpreter that the row is about."""

import contextlib
from typing import TYPE_CHECKING, Any

from gradsan.core.cures import Effect, Effort
from gradsan.worker.job import Job, MissingTorchError

if TYPE_CHECKING:
    from gradsan.pytorch.explain.probes import Patient


class _RowJob(Job):
    """Publishes the row in place of the checks' own reports, of which it takes the verdict."""

    def __init__(self, job: Job, row: dict[str, Any]) -> None:
        super().__init__(job.command, job.options, job._folder)
        self._row = row
        self.update()

    def update(self, **members: object) -> dict[str, Any]:
        self._row |= members
        super().publish(self._row)
        return self._row

    def publish(self, report: dict[str, Any]) -> None:
        self.update(verdict=report["verdict"], device=report["environment"]["device"])


def _torch_version() -> str:
    try:
        import torch

        return str(torch.__version__)
    except Exception as cause:
        raise MissingTorchError(f"cannot import PyTorch: {cause}") from None


def _try_cures(job: _RowJob, patient: "Patient") -> None:
    from gradsan.pytorch.fix.treatment import Treatment

    treatment = Treatment(patient)
    # A cure stays None if it cannot be judged, or this process does not live to judge it.
    cures: dict[str, bool | None] = dict.fromkeys(row["name"] for row in treatment.workarounds())
    job.update(cures=cures)
    for attempt in treatment.try_cures(Effort.REQUIRED):
        cures[attempt.cure.name] = {Effect.WORKS: True, Effect.FAILS: False}.get(attempt.effect)
        job.update(cures=cures)


def main(job: Job) -> dict[str, Any]:
    job.progress("loading PyTorch")
    version = _torch_version()
    job = _RowJob(job, {"torch": version})
    # Only now, so that the row has its version even if this PyTorch is too old for these.
    from gradsan.commands.subjects import examined
    from gradsan.pytorch.backend import backend
    from gradsan.pytorch.tensors.machine import misses_gpu

    backend.register()
    with contextlib.ExitStack() as stack:
        patient = examined(job, stack)
        report = patient.report()
        job.update(
            device=report["environment"]["device"],
            misses_gpu=misses_gpu() and not job.options["device"],
        )
        if (used := report["environment"]["torch"]) not in (None, version):
            reason = f"The script chose another Python for itself, which has torch {used}."
            return job.update(verdict="inconclusive", reason=reason)
        mechanism = next((finding["mechanism"] for finding in report["findings"]), None)
        job.update(verdict=report["verdict"], reason=report.get("reason"), mechanism=mechanism)
        if report["verdict"] == "fault":
            _try_cures(job, patient)
    return job.update()
