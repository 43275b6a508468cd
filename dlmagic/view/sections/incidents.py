"""The errors, crashes and stalls of a run, with those that happened alike in several workers merged."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from dlmagic import wording
from dlmagic.record.faults import Error, Failure, Frame, Stall
from dlmagic.record.model import Process, Run, Worker
from dlmagic.record.samples import Origin
from dlmagic.view import safe
from dlmagic.view.safe import one_line
from dlmagic.view.sections.workers import ending

_PHASES = {
    "start": "while starting",
    "init": "in worker_init_fn",
    "iter": "in __iter__",
    "fetch": "while fetching",
    "collate": "while collating",
    "send": "while sending a batch",
    "pickle": "while pickling for a worker",
    "receive": "while receiving a batch",
    "idle": "with nothing to do",
}
_VARIATIONS_LISTED = 8
STALL_SECONDS = 1.0  # a process that is moving also says where it is, when a run is stopped


@dataclass
class Incident:
    kind: str  # "error", "crash" or "stall"
    what: str
    frames: list[Frame] = field(default_factory=list)
    error: Error | None = None
    text: str = ""  # the traceback or stack, where the record has no frames
    phase: str = ""
    sample: str = ""
    seconds: float = 0.0
    workers: list[int] = field(default_factory=list)  # empty for the cell's process
    loader: str = ""
    ended_run: bool = False  # it is the run's own error
    others: list[Incident] = field(default_factory=list)  # merged into this one
    subject: str = "cell"

    @property
    def is_glimpse(self) -> bool:
        """The stack of a process that was idle or moving."""
        return self.kind == "stall" and (self.phase == "idle" or self.seconds < STALL_SECONDS) and not self.text

    @property
    def who(self) -> str:
        who = wording.workers(self.workers) if self.workers else f"the {self.subject}"
        return f"{who} of {self.loader}" if self.loader and self.workers else who

    @property
    def heading(self) -> str:
        lasted = f"for {wording.duration(self.seconds)}" if self.seconds >= STALL_SECONDS else ""
        sample = "" if self.others and any(other.sample != self.sample for other in self.others) else self.sample
        return " ".join(
            filter(None, [f"{wording.capital(self.who)}:", self.what, lasted, _PHASES.get(self.phase), sample])
        )

    def variations(self, messages: bool) -> list[str]:
        """What differed among the merged workers. The frames and locals shown are the first one's."""

        def particulars(incident: Incident) -> str:
            message = incident.error.message if messages and incident.error and self.error else ""
            differs = self.error and any(
                other.error and other.error.message != self.error.message for other in self.others
            )
            return ": ".join(filter(None, [incident.sample, one_line(message) if differs else ""]))

        groups = wording.alike([replace(self, workers=self.workers[:1]), *self.others], particulars)
        if len(groups) == 1:
            return []
        lines = [f"{wording.workers(i.workers[0] for i in group)}, {particulars(group[0])}" for group in groups]
        more = len(lines) - _VARIATIONS_LISTED
        return lines[:_VARIATIONS_LISTED] + [f"and {more} more"] * (more > 0)


def incidents(run: Run) -> list[Incident]:
    """Those of workers first: the cell's own is usually their consequence."""
    found: list[Incident] = []
    for loader in run.loaders:
        name = safe.loader_name(loader) if len(run.loaders) > 1 else ""
        each = [
            replace(incident, workers=[worker.id], loader=name)
            for worker in loader.workers
            for incident in _of_worker(run, worker)
        ]
        found += map(_merged, wording.alike(each, _sameness))
        if loader.failure and not (loader.fatal and _is_covered(found)):
            found.append(_failure(run, loader.failure))
    if run.error and not _is_covered(found):
        found.append(
            Incident("error", f"raised {one_line(run.error.type)}", run.error.frames, run.error, ended_run=True)
        )
    found += _of_process(run.process, crashed=run.status == "crashed")
    for incident in found:
        incident.subject = run.subject
    return sorted(found, key=lambda incident: (not (incident.ended_run and incident.workers), incident.is_glimpse))


def _is_covered(found: list[Incident]) -> bool:
    return any(incident.ended_run for incident in found)


def _sameness(incident: Incident) -> Hashable:
    """The same place, whatever the message: that often holds the sample's index."""
    chain = [(error.type, _places(error.frames)) for error in incident.error.chain()] if incident.error else []
    return incident.what, incident.phase, incident.text, _places(incident.frames), tuple(chain)


def _places(frames: list[Frame]) -> Hashable:
    return tuple((frame.file, frame.line) for frame in frames)


def _merged(group: list[Incident]) -> Incident:
    first, *others = sorted(group, key=lambda incident: not incident.ended_run)
    workers = [incident.workers[0] for incident in (first, *others)]
    return replace(first, workers=workers, others=others, seconds=max(incident.seconds for incident in group))


def _sample(origin: Origin | None) -> str:
    if not origin:
        return ""
    return f"sample {one_line(str(origin.index), 60)}" + (f" ({one_line(origin.file, 120)})" if origin.file else "")


def _is_run_error(run: Run, error: Error) -> bool:
    """torch wraps a worker's message in its own, and may change the type."""
    if not run.error:
        return False
    return error.summary in run.error.summary if error.message else error.type == run.error.type


def _without_library_locals(error: Error) -> Error:
    frames = [frame if frame.user else replace(frame, locals={}) for frame in error.frames]
    return replace(error, frames=frames, cause=error.cause and _without_library_locals(error.cause))


def _failure(run: Run, failure: Failure) -> Incident:
    error = failure.error
    if failure.phase == "receive":  # the variables of torch's queue handling explain nothing
        error = _without_library_locals(error)
    return Incident(
        "error",
        f"raised {one_line(error.type)}",
        error.frames,
        error,
        phase=failure.phase,
        sample=_sample(failure.sample) if failure.phase == "fetch" else "",
        ended_run=_is_run_error(run, error),
    )


def _stall(stall: Stall) -> Incident:
    if stall.suspended:
        what = "suspended"
    elif stall.phase == "idle" or stall.seconds < STALL_SECONDS:
        what = "seen here"
    else:
        what = "busy" if stall.busy else "blocked"
    sample = _sample(stall.sample) if stall.phase == "fetch" else ""
    return Incident("stall", what, stall.frames, phase=stall.phase, sample=sample, seconds=stall.seconds)


def _of_worker(run: Run, worker: Worker) -> Iterator[Incident]:
    if worker.failure:
        yield _failure(run, worker.failure)
    elif worker.traceback:
        ended_run = bool(run.error and run.error.summary in worker.traceback)
        yield Incident("error", "raised an error", text=worker.traceback, ended_run=ended_run)
    if stray := worker.stray_iterator:
        yield Incident("error", f"raised {one_line(stray.type)} in an inherited iterator", stray.frames, stray)
    for incident in _of_process(worker, crashed=worker.status in ("crashed", "killed", "exited")):
        if incident.kind == "crash":
            fetching = worker.phase == "fetch" and worker.last_index is not None
            incident = replace(
                incident, phase=worker.phase, sample=f"sample {one_line(str(worker.last_index), 60)}" * fetching
            )
        yield incident


def _of_process(process: Process, crashed: bool) -> Iterator[Incident]:
    if process.crash or (crashed and process.stack):
        what = f"ended by {ending(process)}" if process.signal else f"exited with {ending(process) or 'no code'}"
        yield Incident("crash", what, process.crash, text="" if process.crash else process.stack or "")
    elif process.stall:
        yield replace(_stall(process.stall), text="" if process.stall.frames else process.stack or "")
    elif process.stack:
        yield Incident("stall", "seen here", text=process.stack)


def headline_stalls(found: list[Incident]) -> list[Incident]:
    """The stalls that hold the run up: workers that are at work, or else the cell itself."""
    stalls = [incident for incident in found if incident.kind == "stall" and not incident.is_glimpse]
    return ([stall for stall in stalls if stall.workers] or stalls)[:3]
