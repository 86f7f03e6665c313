"""Makes one row of `versions`, in the interpreter that the row is about."""

from gradsan.commands.subjects import experiment
from gradsan.core.native import Entry
from gradsan.worker.job import Job, MissingTorchError

# A cure is None if it cannot be judged, or this process does not live to judge it.
_CURES = {"pass": True, "warn": False, "fault": False}


class _RowJob(Job):
    """Publishes the row in place of the checks' own reports."""

    def __init__(self, job: Job, row: Entry) -> None:
        super().__init__(job.command, job.options, job._folder)
        self.row = row
        super().publish(row)

    def publish(self, report: Entry) -> None:
        self.row |= _row_of(report, self.row["torch"])
        super().publish(self.row)


def _row_of(report: Entry, version: str) -> Entry:
    row = {"device": report["environment"]["device"]}
    if (used := report["environment"]["torch"]) not in (None, version):
        reason = f"The script chose another Python for itself, which has torch {used}."
        return row | {"verdict": "inconclusive", "reason": reason}
    row |= {"verdict": report["verdict"], "reason": report.get("reason")}
    row["mechanism"] = next((finding["mechanism"] for finding in report["findings"]), None)
    if "workarounds" in report:
        row["cures"] = {
            one["name"]: _CURES.get(one.get("verdict")) for one in report["workarounds"]
        }
    return row


def _torch_version() -> str:
    try:
        import torch

        return str(torch.__version__)
    except Exception as cause:
        raise MissingTorchError(f"cannot import PyTorch: {cause}") from None


def main(job: Job) -> Entry:
    job.progress("loading PyTorch")
    job = _RowJob(job, {"torch": _torch_version()})
    # Only now, so that the row has its version even if this PyTorch is too old for these.
    from gradsan.pytorch.backend import backend
    from gradsan.pytorch.tensors.machine import misses_gpu

    backend.register()
    job.row["misses_gpu"] = misses_gpu() and not job.options["device"]
    job.publish(experiment(job, "cures", "check", if_fault=True))
    return job.row
