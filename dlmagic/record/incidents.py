"""Which of a loader's failures matter. One that the user's code handled, or that was never delivered, does not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dlmagic.record.faults import Error, Failure, Frame, innermost_user_frame
from dlmagic.record.model import Loader, Run, Worker


@dataclass
class Incident:
    failure: Failure
    workers: list[Worker]  # all that failed alike; empty for the loop's own process

    @property
    def phase(self) -> str:
        return self.failure.phase

    @property
    def error(self) -> Error:
        return self.failure.error

    @property
    def root(self) -> Error:
        """Libraries wrap the real error in one that only names their own step."""
        error = self.error
        while error.cause and error.link == "cause":
            error = error.cause
        return error

    @property
    def frames(self) -> list[Frame]:
        return self.error.frames if self.root is self.error else self.error.frames + self.root.frames

    @property
    def where(self) -> Frame | None:
        return innermost_user_frame(self.frames)

    @property
    def ids(self) -> list[int]:
        return [worker.id for worker in self.workers]

    def evidence(self, **more: Any) -> dict[str, Any]:
        sample = self.failure.sample
        facts = {"workers": self.ids, "phase": self.phase, "error": self.error.type, "epoch": self.failure.epoch}
        return {**facts, **({"sample": sample.index} if sample else {}), **more}


def _ended_the_run(run: Run, loader: Loader, failure: Failure) -> bool:
    if not (loader.fatal and failure.delivered and run.error):
        return False
    name = failure.error.type
    return any(error.type == name or name in error.message for error in run.error.chain())


def _doomed_the_run(run: Run, worker: Worker, failure: Failure) -> bool:
    """The loop never hears of these: it waits for ever, or learns only that the worker has gone."""
    dropped = failure.phase == "send" or failure.lost is not None
    return failure.phase == "start" or bool(worker.exit_code and not worker.signal) or (dropped and run.status != "ok")


def incident_of(run: Run, loader: Loader) -> Incident | None:
    failed = [(worker, worker.failure) for worker in loader.workers if worker.failure]
    serious = [f for w, f in failed if _ended_the_run(run, loader, f)] or [
        failure for worker, failure in failed if _doomed_the_run(run, worker, failure)
    ]
    if serious:
        first = serious[0]
        alike = [w for w, f in failed if (f.phase, f.error.summary) == (first.phase, first.error.summary)]
        return Incident(first, alike)
    if loader.failure and _ended_the_run(run, loader, loader.failure):
        return Incident(loader.failure, [])
    if loader.fatal and run.status == "failed" and run.error and any(_in_loader(f) for f in run.error.frames):
        return Incident(Failure("receive", run.error), [])
    return None


def _in_loader(frame: Frame) -> bool:
    return frame.is_in("torch/utils/data/", "stateful_dataloader/")
